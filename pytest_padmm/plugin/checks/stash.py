"""Stash keys that a test's checks share with the session's hooks."""

import pytest

from ...gate.schema.results import TestResult
from ...gate.store import Store

RESULT = pytest.StashKey[TestResult]()
STORES = pytest.StashKey[tuple[Store, Store]]()  # the project's, and the shipped suites'
