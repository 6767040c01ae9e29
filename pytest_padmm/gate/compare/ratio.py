"""The ratio check: is one function's time still what it was beside another's?"""

from collections.abc import Iterator

from ..schema.baselines import StoredRatio
from ..schema.results import Finding
from . import latency_text, ratio_verdicts
from .kind import CheckKind, Context


def _compare(before: StoredRatio, now: StoredRatio, context: Context) -> Iterator[Finding]:
    judged = ratio_verdicts.judge(before, now, context.threshold)
    text = latency_text.ratio(context.name, judged, confirmed=False)
    yield Finding("ratio", context.name, judged.verdict, text)


def _storable(ratio: StoredRatio) -> StoredRatio | None:
    return None if ratio.disturbance else ratio


RATIO = CheckKind("ratio", _compare, _storable, is_timed=True)
