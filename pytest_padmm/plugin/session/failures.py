"""Put the findings in pytest's text of a failure in the order, and at the length, to be read."""

from typing import Any

import pytest

from ...report import causes
from ..checks import deferred
from ..checks.stash import RESULT


def reword(item: pytest.Item, call: pytest.CallInfo[None]) -> str | None:
    """Before pytest makes its report. Returns the whole text, if the failure is the gate's own."""
    error: Any = deferred.progress(item).failure
    if not (call.excinfo and call.excinfo.value is error and RESULT in item.stash):
        return None
    text = str(error)
    findings = [each for each in item.stash[RESULT].findings if f"{each.message}\n" in text]
    listed = "\n".join(filter(None, (each.message for each in findings)))
    if not (listed and listed in text):
        return None
    before, _, after = text.partition(listed)
    whole, shown = (
        f"{before}{causes.text(findings, item.config.invocation_params.dir, brief)}{after}"
        for brief in (False, item.config.get_verbosity() < 1)
    )
    vars(error)["msg"] = shown
    return whole


def trim(report: pytest.TestReport) -> None:
    """In CI pytest's last lines would repeat all of it. Its remark on hidden frames goes too."""
    longrepr: Any = report.longrepr
    if getattr(longrepr, "reprcrash", None):
        longrepr.reprcrash.message = longrepr.reprcrash.message.partition("\n")[0]
        longrepr.reprtraceback.extraline = None
