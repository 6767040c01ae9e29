"""Join a test's findings into one text that leads with the cause."""

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from ..gate.schema.results import Accepted, Finding

_MEANS = {"baseline": "by an update of its baseline", "trailer": "by a Padmm-Accept trailer"}
_KEEP_THE_GAIN = re.compile(r"(;|\n ) update the baseline( to keep the gain)?")
_LIBRARIES = re.compile(r"(?<=[ (])[./][^\s()]*/(site|dist)-packages/(?=\S*\.py:\d)")


def text(findings: Iterable[Finding], start: Path | None = None) -> str:
    """Join the findings' messages. A worse cost comes first, since it names the module."""
    lines = []
    for finding in distinct(findings):
        lines.append(finding.message)
        if finding.accepted:
            lines.append(f"  {acceptance_and_means(finding.accepted)}")
    return with_short_paths("\n".join(lines), start)


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """Sort the findings that have a message, and drop those that repeat one.

    If a check differs from both the base and its stored baseline, say which is which.
    """
    ordered = sorted(
        (each for each in findings if each.message),
        key=lambda each: (not (each.kind == "cost" and each.is_regression), not each.against_base),
    )
    of_base = {(each.kind, each.name): each for each in ordered if each.against_base}
    kept: dict[object, Finding] = {}
    for each in ordered:
        other = None if each.against_base else of_base.get((each.kind, each.name))
        if other and first_line(about_base(each.message)) == first_line(other.message):
            continue
        if other:
            each = replace(each, message=f"against the stored baseline, {each.message}")
        kept.setdefault(each.message if each.against_base else id(each), each)
    return list(kept.values())


def is_shown(finding: Finding) -> bool:
    if finding.kind == "comparison":  # its test asserts what it expects
        return finding.status == "inconclusive"
    return finding.status not in ("same", "missing", "recorded", "measured", "new")


def acceptance(accepted: Accepted) -> str:
    return f"accepted in {accepted.commit[:7] or 'the working tree'}"


def acceptance_and_means(accepted: Accepted) -> str:
    return f"{acceptance(accepted)}, {_MEANS[accepted.by]}"


def about_base(message: str) -> str:
    """Reword a message about a stored baseline, for a comparison with the merge base."""
    message = _KEEP_THE_GAIN.sub("", message).replace("the baseline", "the base")
    return message.replace("\n  baseline, ", "\n  base,     ").replace(
        "\n  baseline: ", "\n  base:     "
    )


def first_line(message: str) -> str:
    return message.partition("\n")[0]


def with_short_paths(text: str, start: Path | None = None) -> str:
    """Give a library's files relative to site-packages, and all others relative to `start`."""
    text = _LIBRARIES.sub("", text)
    return re.sub(rf"(?<=[ (]){re.escape(str(start))}/", "", text) if start else text
