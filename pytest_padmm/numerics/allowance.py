"""`Allowance`: how far one result may lie from the float64 reference, and in which ways.

It is made of eager's own error, and of how far runs of eager move when their roundings are
jittered. Each further run can only explain more, so runs are made while a result is in doubt.
"""

import functools
import math
from dataclasses import dataclass

import torch

# How many times eager's error is allowed over a whole tensor, and at each element.
FACTOR = 4.0
_ELEMENT_FACTOR = 2.0
# How many times the furthest jitter is allowed at each element, and on average along a line.
ELEMENT_JITTERS = 3.0
LINE_JITTERS = 1.25
# Eager is no yardstick when it misses the reference by this much of the reference's norm
# and by this many times what rounding explains.
_ASTRAY_SHARE = 0.25
_ASTRAY_ROUNDINGS = 64.0
_AGREEING_SHARE = 0.1
_LARGEST_DRIFT = 0.5


@dataclass(frozen=True)
class ErrorSize:
    """How large an error is."""

    norm: float = 0.0
    worst: float = 0.0

    @classmethod
    def of(cls, error: torch.Tensor) -> "ErrorSize":
        worst = float(error.max()) if error.numel() else 0.0
        if not 0 < worst < math.inf:
            return cls(worst, worst)
        return cls(worst * math.sqrt(float((error / worst).square_().sum())), worst)


class Allowance:
    """With no reference, eager stands in for it, and the jitter for eager's error too."""

    def __init__(self, eager: torch.Tensor, reference: torch.Tensor | None) -> None:
        self.eager = real(eager)
        self._info = torch.finfo(self.eager.dtype)
        self._dtype = torch.float64 if self.eager.dtype == torch.float64 else torch.float32
        self._unaided = reference is None
        self.reference = _usable(self.eager if reference is None else real(reference), self.eager)
        self.eager_error = ErrorSize.of(finite(distance(self.eager, self.reference)))
        self.scale = ErrorSize.of(finite(self.reference.abs()))
        self.eager_drift = self.drift_of(self.eager)
        self._moves: list[ErrorSize] = []
        self._drifts: list[float] = []
        # The furthest that each element has moved.
        self.jitter = self.eager.new_zeros((), dtype=self._dtype)

    def add(self, jittered: object) -> None:
        """Take one more jittered run's result."""
        if isinstance(jittered, torch.Tensor) and real(jittered).shape == self.eager.shape:
            values = real(jittered).to(self._dtype)
            moved = (values - self.eager.to(self._dtype)).abs_()
            # An element that overflows in one run is bounded only with the whole tensor.
            self.jitter = moved.nan_to_num(math.inf, math.inf).clamp_(min=self.jitter)
            self._moves.append(ErrorSize.of(finite(moved)))
            self._drifts.append(abs(self.drift_of(values) - self.eager_drift))

    @property
    def floor(self) -> ErrorSize:
        """The error of a whole tensor that rounding alone explains.

        The jitter is a whole unit in the last place, where rounding moves by half of one at most.
        So half of it is allowed when many elements average out, and up to 4.5 times it when a
        single one, such as a loss, may be unlucky. Runs that differ widely have carried some value
        across a step, as of a `relu` or of a router's choice, and then their range counts.
        """
        if not self._moves:
            return ErrorSize()
        elements = min((s.norm / s.worst) ** 2 if s.worst else 1.0 for s in self._moves)
        share = 0.5 + 4 / math.sqrt(elements) + self._unaided

        def of(sizes: list[float]) -> float:
            typical = math.hypot(*sizes) / math.sqrt(len(sizes))
            return max(share * typical, 0.5 * min(sizes) + 2 * (max(sizes) - min(sizes)))

        return ErrorSize(of([s.norm for s in self._moves]), of([s.worst for s in self._moves]))

    @property
    def whole(self) -> ErrorSize:
        """In norm, and at the worst element."""
        eager, floor = self.eager_error, self.floor
        return ErrorSize(FACTOR * eager.norm + floor.norm, FACTOR * eager.worst + floor.worst)

    @property
    def drift(self) -> float:
        rounding = min(self._info.eps, torch.finfo(torch.bfloat16).eps)
        jitter = ELEMENT_JITTERS * max(self._drifts, default=0.0)
        return FACTOR * abs(self.eager_drift) + jitter + 2 * rounding

    def without_jitter(self) -> torch.Tensor:
        """Each element's allowance so far as eager's error and the last rounding make it."""
        flushed = max(self._info.tiny * self._info.eps, torch.finfo(self._dtype).tiny)
        own = distance(self.eager, self.reference).mul_(_ELEMENT_FACTOR)
        own.add_(self.reference.abs(), alpha=self._info.eps).add_(flushed)
        return own.nan_to_num_(math.inf, math.inf)

    def drift_of(self, values: torch.Tensor) -> float:
        """The mean relative error. Rounding averages out of it, and a wrong scale does not."""
        if not values.numel():
            return 0.0
        ratios = values.to(self._dtype) / self.reference.to(self._dtype)
        ratios = ratios.sub_(1).nan_to_num_(0.0, 0.0, 0.0).clamp_(-_LARGEST_DRIFT, _LARGEST_DRIFT)
        return float(ratios.mean())

    @property
    def astray(self) -> bool:
        """Whether the function means something else in float64."""
        explained = _ASTRAY_ROUNDINGS * self.floor.norm
        far = self.eager_error.norm > max(_ASTRAY_SHARE * self.scale.norm, explained)
        return far and not self._agrees_in_part

    @functools.cached_property
    def _agrees_in_part(self) -> bool:
        """As where only some rows are fully masked, which a narrow dtype flattens."""
        size = self.reference.abs()
        close = distance(self.eager, self.reference) < size * max(8 * self._info.eps, 2**-10)
        return bool(close.sum() > _AGREEING_SHARE * size.count_nonzero())


def _usable(reference: torch.Tensor, eager: torch.Tensor) -> torch.Tensor:
    """Eager's element stands in where only float64's is out of range, as `finfo(dtype).min` is."""
    reference = reference.double()
    lost = ~(reference.abs() <= torch.finfo(eager.dtype).max)
    if not lost.any():
        return reference
    return torch.where(lost & eager.double().isfinite(), eager.double(), reference)


def real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def distance(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left.to(torch.float64, copy=True).sub_(right.double()).abs_()


def finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num_(0.0, 0.0, 0.0)
