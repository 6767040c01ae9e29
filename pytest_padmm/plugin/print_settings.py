"""A plugin for the `padmm` command: print where pytest finds tests and baselines, and exit."""

import json
import sys
from collections.abc import Generator

import pytest

from .config import options


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Print after the ini file is read, but before output is captured or a conftest is loaded."""
    given = early_config.known_args_namespace.padmm_baselines
    settings = {name: early_config.getini(name) for name in ("testpaths", "python_files")}
    print(json.dumps({**settings, "baselines": str(options.baselines_folder(early_config, given))}))
    sys.exit(0)
    yield
