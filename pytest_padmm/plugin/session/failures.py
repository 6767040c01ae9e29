"""Make pytest's text of a failure lead with its cause, and show it once."""

from typing import Any

import pytest

from ...report import causes
from ..checks import deferred
from ..checks.stash import RESULT


def reword(item: pytest.Item, call: pytest.CallInfo[None]) -> bool:
    """Before pytest makes its report. Returns whether the failure is one of findings."""
    error = deferred.progress(item).failure
    if not (call.excinfo and call.excinfo.value is error and RESULT in item.stash):
        return False
    text = str(error)
    findings = [f for f in item.stash[RESULT].findings if f.message and f"{f.message}\n" in text]
    if not (listed := "\n".join(each.message for each in findings)):
        return False
    vars(error)["msg"] = text.replace(
        listed, causes.text(findings, item.config.invocation_params.dir)
    )
    return True


def trim(report: Any) -> None:
    """In CI pytest's last lines would repeat all of it. Its remark on hidden frames goes too."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        report.padmm_failure, crash.message = crash.message, crash.message.partition("\n")[0]
        report.longrepr.reprtraceback.extraline = None
