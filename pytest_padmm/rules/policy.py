"""When a product that could be padded should be."""

from collections.abc import Mapping
from typing import Any

DEFAULT_MULTIPLIER = 1.1
# Inductor's timer disagrees with itself by up to 7.5%, and a margin holds two of its readings.
TIMING_NOISE = 1.15


def multiplier(fusion_options: Mapping[str, Mapping[str, Any]]) -> float:
    """How many times faster the padded product must be, given `post_grad_fusion_options`."""
    entry = fusion_options.get("shape_padding_multiplier", {})
    return float(entry.get("value", DEFAULT_MULTIPLIER))


def margin(timings: tuple[float, float], multiplier: float) -> float:
    """Above 1 the product should be padded."""
    plain, padded = timings
    return plain / (padded * multiplier)


def within_noise(margin: float) -> bool:
    """Whether timing noise could carry a margin across the threshold."""
    return max(margin, 1 / margin) <= TIMING_NOISE
