"""The table of the kinds of check, which the plugin, the reports, the commands and asv read."""

from typing import Any

from ..schema.baselines import StoredRatio
from .cost import COST
from .kind import CheckKind
from .latency import LATENCY
from .padding import PADDING

RATIO = CheckKind[StoredRatio]("ratio", lambda now: None if now.disturbance else now, is_timed=True)
KINDS: tuple[CheckKind[Any], ...] = (PADDING, COST, LATENCY, RATIO)
# The kind of check that produces each `Finding.kind`.
BY_TOPIC = {topic: kind for kind in KINDS for topic in kind.topics}


def is_timed(topic: str) -> bool:
    return topic in BY_TOPIC and BY_TOPIC[topic].is_timed
