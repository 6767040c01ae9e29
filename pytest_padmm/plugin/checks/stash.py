"""The keys under which a test's checks and the session's hooks leave each other things."""

import pytest

from ...gate.schema.results import TestResult
from ...gate.store import Store

RESULT = pytest.StashKey[TestResult]()
STORES = pytest.StashKey[tuple[Store, Store]]()  # the project's, and the shipped suites'
