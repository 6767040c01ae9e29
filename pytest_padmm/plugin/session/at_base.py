"""The hooks of the pytest that runs at the base: select the branch's tests, and list its own."""

import atexit
import gc
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..config import base_request, marker, node_ids, options
from ..config.base_request import BaseRequest, Collection

COLLECTION = "collection.json"
ERROR_LINES = 12


class AtBase:
    def __init__(self, config: pytest.Config, request: BaseRequest) -> None:
        self._config, self._request, self._found = config, request, Collection()
        config.args[:] = [file for file in request.files.values() if Path(file).exists()]
        config.option.pyargs = False
        atexit.register(gc.freeze)  # or the branch would wait while torch's objects are collected

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            lines = report.longreprtext.splitlines()[-ERROR_LINES:]
            self._found.failed[report.nodeid] = "\n".join(lines)
        elif report.skipped and isinstance(report.longrepr, tuple):
            self._found.failed[report.nodeid] = report.longrepr[2]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        """Overrule `-k` and plugins that split a suite, which may choose otherwise here."""
        request = self._request
        checking = {
            node_ids.key(item).replace(request.checkout, request.tree): item
            for item in items
            if request.settings.watch or "_padmm_checks" in getattr(item, "fixturenames", ())
        }
        result = yield
        items[:] = [item for key, item in checking.items() if key in request.tests]
        self._found.ids = {key: item.nodeid for key, item in checking.items()}
        self._found.switched_off = {key for key, item in checking.items() if is_switched_off(item)}
        base_request.write(Path(request.folder, COLLECTION), self._found)
        return result


def is_switched_off(item: pytest.Item) -> bool:
    """Return whether a mark skips the test, whatever its surroundings."""
    is_for_later = marker.read(item).nightly and not item.config.stash[options.KEY].nightly
    return is_for_later or item.get_closest_marker("skip") is not None
