"""`ValueAllowance`: how far one result may lie from the float64 reference, and in which ways.

It is made of eager's own error, and of how far runs of eager move when their roundings are
jittered. Those runs are made only while a result is in doubt.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from . import pieces

# How many times eager's error is allowed over a whole tensor, and at each element.
FACTOR = 4.0
_ELEMENT_FACTOR = 2.0
# How many of its own units an element may be off, and a row or column in root mean square. On a
# plain matmul these come to about what the whole tensor is allowed: they only decide where
# elements differ in scale.
ELEMENT_UNITS = 16.0
LINE_UNITS = 3.0
_COARSEST_EAGER = 4.0  # in jitters
# Eager is no yardstick when it misses the reference by this much of the reference's norm
# and by this many times what rounding explains.
_ASTRAY_SHARE = 0.25
_ASTRAY_ROUNDINGS = 64.0
_AGREEING_SHARE = 0.1
_LARGEST_DRIFT = 0.5
# Tensor cores truncate, and a constant is rounded alike for all elements: neither averages out.
_DRIFT_FLOOR = 2 * torch.finfo(torch.bfloat16).eps


@dataclass(frozen=True)
class ErrorSize:
    """How large an error is."""

    norm: float = 0.0
    worst: float = 0.0

    @classmethod
    def of(cls, errors: Iterable[torch.Tensor]) -> "ErrorSize":
        """From its pieces."""
        norms, worsts = [], [0.0]
        for piece in errors:
            worsts.append(worst := float(piece.max()) if piece.numel() else 0.0)
            scalable = 0 < worst < math.inf
            norms.append(
                worst * float((piece / worst).square_().sum()) ** 0.5 if scalable else worst
            )
        return cls(math.hypot(*norms), max(worsts))


class ValueAllowance:
    """With no reference, eager stands in for it, and the jitter for eager's error too."""

    def __init__(self, eager: torch.Tensor, reference: torch.Tensor | None) -> None:
        self.eager = real(eager)
        self._info = torch.finfo(self.eager.dtype)
        self.dtype = torch.float64 if self.eager.dtype == torch.float64 else torch.float32
        self._unaided = reference is None
        self.reference = _usable(self.eager if reference is None else real(reference), self.eager)
        self._moves: list[ErrorSize] = []
        self._drifts: list[float] = []
        # For each element, the root of the sum of the squares of its moves.
        self.jitter = self.eager.new_zeros((), dtype=self.dtype).expand(self.eager.shape)
        self.unit = 0.0  # an element's unit is its jitter times this

    @functools.cached_property
    def eager_error(self) -> ErrorSize:
        return ErrorSize.of(pieces.each(_finite_distance, self.eager, self.reference))

    @functools.cached_property
    def scale(self) -> ErrorSize:
        return ErrorSize.of(pieces.each(lambda piece: finite(piece.abs()), self.reference))

    @functools.cached_property
    def _eager_drift(self) -> float:
        return self.drift_of(self.eager)

    def add(self, jittered: object) -> None:
        """Take one more jittered run's result."""
        if not isinstance(jittered, torch.Tensor) or real(jittered).shape != self.eager.shape:
            return
        if not self._moves:
            self.jitter = self.jitter.new_zeros(self.jitter.shape)

        def move(values: torch.Tensor, eager: torch.Tensor, jitter: torch.Tensor) -> torch.Tensor:
            moved = (values.to(self.dtype) - eager.to(self.dtype)).abs_()
            # An element that overflows in one run is bounded only with the whole tensor.
            jitter.hypot_(moved.nan_to_num(math.inf, math.inf))
            return finite(moved)

        self._moves.append(ErrorSize.of(pieces.each(move, real(jittered), self.eager, self.jitter)))
        self._drifts.append(abs(self.drift_of(real(jittered)) - self._eager_drift))
        self.unit = self._coarseness() / math.sqrt(len(self._moves))

    def _coarseness(self) -> float:
        """1, or more where eager's own kernels round more coarsely than the jitter does."""

        def jitters(eager: torch.Tensor, exact: torch.Tensor, jitter: torch.Tensor) -> torch.Tensor:
            ratios = distance(eager, exact).div_(jitter).mul_(math.sqrt(len(self._moves)))
            return finite(ratios).clamp_(max=_COARSEST_EAGER)

        total = pieces.total(jitters, self.eager, self.reference, self.jitter)
        return max(1.0, 2 * total / max(self.eager.numel(), 1))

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
        return FACTOR * (abs(self._eager_drift) + max(self._drifts, default=0.0)) + _DRIFT_FLOOR

    def without_jitter(self, eager: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
        """Some elements' allowance, so far as eager's error and the last rounding make it."""
        flushed = max(self._info.tiny * self._info.eps, torch.finfo(self.dtype).tiny)
        own = distance(eager, reference).mul_(_ELEMENT_FACTOR)
        own.add_(reference.abs(), alpha=self._info.eps).add_(flushed)
        return own.nan_to_num_(math.inf, math.inf)

    def drift_of(self, values: torch.Tensor) -> float:
        """The mean relative error. Rounding averages out of it, and a wrong scale does not."""

        def ratios(own: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
            exact = exact.to(self.dtype)
            noise = (eager.to(self.dtype) / exact).sub_(1).abs_() > _LARGEST_DRIFT
            found = finite((own.to(self.dtype) / exact).sub_(1)).masked_fill_(noise, 0)
            return found.clamp_(-_LARGEST_DRIFT, _LARGEST_DRIFT)

        return pieces.total(ratios, values, self.eager, self.reference) / max(values.numel(), 1)

    @property
    def astray(self) -> bool:
        """Whether the function means something else in float64."""
        explained = _ASTRAY_ROUNDINGS * self.floor.norm
        far = self.eager_error.norm > max(_ASTRAY_SHARE * self.scale.norm, explained)
        return far and not self._agrees_in_part

    @functools.cached_property
    def _agrees_in_part(self) -> bool:
        """As where only some rows are fully masked, which a narrow dtype flattens."""
        share = min(max(8 * self._info.eps, 2**-10), 2**-4)

        def close(eager: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
            return distance(eager, reference) < reference.abs() * share

        agreeing = pieces.total(close, self.eager, self.reference)
        return agreeing > _AGREEING_SHARE * int(self.reference.count_nonzero())


def _usable(reference: torch.Tensor, eager: torch.Tensor) -> torch.Tensor:
    """Eager's element stands in where only float64's is out of range, as `finfo(dtype).min` is."""

    def lost(exact: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        return ~(exact.abs() <= torch.finfo(own.dtype).max) & own.double().isfinite()

    def mended(exact: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        return torch.where(lost(exact, own), own.double(), exact)

    reference = reference.to(eager.device, torch.float64)
    if not pieces.anywhere(lost, reference, eager):
        return reference
    return pieces.joined(mended, torch.float64, reference, eager)


def real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def distance(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left.to(torch.float64, copy=True).sub_(right.double()).abs_()


def finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num_(0.0, 0.0, 0.0)


def _finite_distance(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return finite(distance(left, right))
