"""The table of the kinds of check, which the plugin, the reports, the commands and asv read."""

from typing import Any

from .cost import COST
from .kind import CheckKind
from .latency import LATENCY
from .padding import PADDING
from .ratio import RATIO

KINDS: tuple[CheckKind[Any], ...] = (PADDING, COST, LATENCY, RATIO)
# The kind of check that gives each kind of finding.
BY_TOPIC = {topic: kind for kind in KINDS for topic in kind.topics}


def is_timed(topic: str) -> bool:
    return topic in BY_TOPIC and BY_TOPIC[topic].is_timed
