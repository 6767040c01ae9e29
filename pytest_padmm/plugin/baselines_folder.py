"""A plugin for `padmm accept`: it prints the folder of the baselines, and ends pytest."""

import os
import sys
from collections.abc import Generator

import pytest

from .config import options


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """The ini file has been read by now, and neither output is captured nor a conftest loaded."""
    given = early_config.known_args_namespace.padmm_baselines
    sys.stdout.buffer.write(os.fsencode(options.baselines_folder(early_config, given)))
    sys.exit(0)
    yield
