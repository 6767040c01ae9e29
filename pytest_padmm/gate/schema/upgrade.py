"""Bring the parsed JSON of older baselines and reports up to date, as they are loaded.

No other module knows of older files. Plans, audits and rates have only gained optional fields.
"""

import re

from ...rules.matmul_ops import TRACKED_OPS
from .layout import Json

# A matmul that a GPU's timing left unpadded had the trait of one that awaits a timing.
_TIMED_TRAITS = {"may_be_padded": "timed_unpadded"}


def baseline_file(file: Json) -> None:
    for entry in file["tests"].values():
        _upgrade_entry(entry)


def report(report: Json) -> None:
    targets = " ".join(report["targets"].values())
    # The first release stated no version. Nor does a comparison of two runs, which has an arrow.
    is_first_release = not report.get("torch") and " -> " not in targets
    if is_first_release and (version := re.search(r"torch ([^\s;]+)", targets)):
        report["torch"] = version[1]
    for test in report["tests"].values():
        # An expected failure used to be reported as passed.
        if is_first_release and test["outcome"] == "passed" and not test.get("acceptable"):
            test["outcome"] = "xfailed"
        result = test.get("result") or {}
        for key in ("recorded", "observed", "stored", "replaced"):
            _upgrade_entry(result.get(key) or {})


def _upgrade_entry(entry: Json) -> None:
    for padding in entry.get("padding", {}).values():
        if not padding.get("every_kind"):
            padding["only_ops"] = TRACKED_OPS
    # A latency used to be stored for each outcome of its decisions. The first was the real one.
    for records in entry.get("latency", {}).values():
        del records[1:]
    for cost in entry.get("cost", {}).values():
        if cost["target"] == "cuda":
            for kernel in cost["counts"]["kernels"]:
                if traits := kernel.get("traits"):
                    kernel["traits"] = [_TIMED_TRAITS.get(each, each) for each in traits]
