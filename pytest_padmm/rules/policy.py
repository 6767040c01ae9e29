"""Predict whether Inductor pads a matmul, and for which reason."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import roofline, shapes
from .gpus import Gpu
from .releases import Series
from .shapes import NO_PADDING, Dims, Problem

DEFAULT_MULTIPLIER = 1.1
DEFAULT_LARGE_K = 8388608
# Inductor's timer disagrees with itself by up to 7.5%, and a margin holds two of its readings.
TIMING_NOISE = 1.15
# With the median of several readings, a margin repeats more closely than that.
NEAR_THRESHOLD = 1.05
# A shorter reading may be the host's time to launch the variant's eager ops. One padded
# variant read 39 us on one host and 155 us on a busier one, which flipped its decision.
HOST_BOUND_MS = 0.2
_FIXED_LAYOUT = {"input", "mm", "bmm", "addmm", "convolution", "convolution_backward", "attention"}


@dataclass(frozen=True)
class ShapeConditions:
    """All that a decision depends on besides the matmul, with a cold cache and no heuristic."""

    torch: Series
    gpu: Gpu | None = None
    on_gpu: bool = True
    has_triton: bool = True
    shape_padding: bool = True
    forced: bool = False
    deterministic: bool = False
    max_autotune: bool = False
    tf32: bool = False
    large_k: int | None = None  # `k_threshold_to_pad`, where `pad_aten_mm_pass` is on
    multiplier: float = DEFAULT_MULTIPLIER
    timings: tuple[float, float] | None = None


def decide(problem: Problem, given: ShapeConditions) -> tuple[str, Dims]:
    """Return Inductor's reason, and the padding that it applies."""
    padding = shapes.full_padding(problem)
    if reason := _reason_to_skip(problem, given):
        return reason, NO_PADDING
    if given.forced:
        return "forced", padding
    if given.deterministic and given.torch < (2, 12):  # later, only the timing is ruled out
        return "deterministic", NO_PADDING
    if _is_lowered_as_pointwise(problem, given):
        return "pointwise", NO_PADDING
    if _has_large_k(problem, given):
        return "large_k", padding
    if not roofline.is_compute_bound(problem, given.gpu, given.tf32, given.torch):
        return "memory_bound", NO_PADDING
    if given.deterministic:
        return "deterministic", NO_PADDING
    if given.timings is None:
        return "needs_timing", NO_PADDING
    plain, padded = given.timings
    return "timed", padding if plain > given.multiplier * padded else NO_PADDING


def _reason_to_skip(problem: Problem, given: ShapeConditions) -> str | None:
    if not shapes.is_eligible(problem):
        return "ineligible"
    if not any(shapes.full_padding(problem)):
        return "aligned"
    if not given.shape_padding:
        return "disabled"
    return None if given.on_gpu and given.has_triton else "ineligible"


def _is_lowered_as_pointwise(problem: Problem, given: ShapeConditions) -> bool:
    m, k, n = problem.shape
    small = problem.op == "mm" and not problem.dynamic and m >= 64 and max(k, n) < 5
    return small and given.torch >= (2, 15) and given.gpu is not None and not given.max_autotune


def _has_large_k(problem: Problem, given: ShapeConditions) -> bool:
    _, k, n = problem.shape
    enabled = given.large_k is not None and k >= given.large_k
    return enabled and n % 2 == 1 and roofline.is_long_bfloat16_before_hopper(problem, given.gpu)


def is_padding_free(producer: str, contiguous: bool, cat_inputs: int = 0, most: int = 8) -> bool:
    """Return whether the kernel that computes an operand could write it padded.

    `producer` is "input" or the op that computes it, looking through views. `most` is
    `max_pointwise_cat_inputs`.
    """
    return contiguous and producer not in _FIXED_LAYOUT and cat_inputs <= most


def multiplier(fusion_options: Mapping[str, Mapping[str, Any]]) -> float:
    """Return how many times faster padding must be, given `post_grad_fusion_options`."""
    entry = fusion_options.get("shape_padding_multiplier", {})
    return float(entry.get("value", DEFAULT_MULTIPLIER))


def margin(timings: tuple[float, float], multiplier: float) -> float:
    """Return padding's speedup over the one required. Above 1, the matmul should be padded."""
    plain, padded = timings
    return plain / (padded * multiplier)


def is_unstable(timings: tuple[float, float], multiplier: float) -> bool:
    """Return whether timing the matmul again on the same host could flip the decision."""
    lead = margin(timings, multiplier)
    return max(lead, 1 / lead) <= NEAR_THRESHOLD
