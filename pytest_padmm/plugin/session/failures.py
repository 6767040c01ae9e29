"""Put the findings in pytest's text of a failure in the order, and at the length, to be read."""

from typing import Any

import pytest

from ...report import causes
from ..checks import deferred
from ..checks.stash import RESULT


def reword(item: pytest.Item, call: pytest.CallInfo[None]) -> str | None:
    """Before pytest makes its report. Returns the whole text, if the failure is the gate's own."""
    error: Any = call.excinfo and call.excinfo.value
    if error is None or error is not deferred.progress(item).failure or RESULT not in item.stash:
        return None
    lines = f"\n{error.msg}\n"
    findings = [each for each in item.stash[RESULT].findings if f"\n{each.message}\n" in lines]
    before, found, after = error.msg.partition("\n".join(each.message for each in findings) or "\0")
    if not found:
        return None
    whole, shown = (
        f"{before}{causes.text(findings, item.config.invocation_params.dir, brief)}{after}"
        for brief in (False, item.config.get_verbosity() < 1)
    )
    error.msg, error.args = shown, (shown,)
    return whole


def trim(report: pytest.TestReport) -> None:
    """In CI pytest's last lines would repeat all of it, and it has no frames to apologise for."""
    longrepr: Any = report.longrepr
    if getattr(longrepr, "reprcrash", None):
        longrepr.reprcrash.message = longrepr.reprcrash.message.partition("\n")[0]
        longrepr.reprtraceback.extraline = None
