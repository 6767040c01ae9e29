"""The table of the kinds of check, which the plugin, the reports, the commands and asv read."""

from typing import Any

from ..schema.baselines import StoredRatio
from ..schema.results import Finding
from .cost import COST
from .kind import CheckKind
from .latency import LATENCY
from .padding import PADDING

RATIO = CheckKind[StoredRatio]("ratio", lambda now: None if now.disturbance else now, is_timed=True)
KINDS: tuple[CheckKind[Any], ...] = (PADDING, COST, LATENCY, RATIO)
# The kind of check that produces each `Finding.kind`.
BY_TOPIC = {topic: kind for kind in KINDS for topic in kind.topics}


def finding_check(finding: Finding) -> tuple[str, str]:
    """Return the kind and the name of the check that made a finding."""
    kind = BY_TOPIC[finding.kind].name if finding.kind in BY_TOPIC else finding.kind
    return kind, finding.name


def is_timed(topic: str) -> bool:
    return topic in BY_TOPIC and BY_TOPIC[topic].is_timed
