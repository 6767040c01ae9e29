"""The hooks of the pytest that runs at the base: select the branch's tests, and list its own."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..config import base_request, node_ids
from ..config.base_request import BaseRequest, Collection

COLLECTION = "collection.json"
_ERROR_LINES = 12


class AtBase:
    def __init__(self, config: pytest.Config, request: BaseRequest) -> None:
        self._config, self._request, self._found = config, request, Collection()
        config.args[:] = request.files.values()
        config.option.pyargs = False

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            lines = report.longreprtext.splitlines()[-_ERROR_LINES:]
            self._found.failed[report.nodeid] = "\n".join(lines)
        elif report.skipped and isinstance(report.longrepr, tuple):
            self._found.skipped[report.nodeid] = report.longrepr[2].removeprefix("Skipped: ")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        """Overrule `-k` and plugins that split a suite, which may choose otherwise here."""
        request = self._request
        checking = {
            node_ids.key(item).replace(request.checkout, request.tree): item
            for item in items
            if request.watch or "_padmm_checks" in getattr(item, "fixturenames", ())
        }
        result = yield
        items[:] = [item for key, item in checking.items() if key in request.tests]
        self._found.ids = {key: item.nodeid for key, item in checking.items()}
        base_request.write(Path(request.folder, COLLECTION), self._found)
        return result
