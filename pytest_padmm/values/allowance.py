"""`ValueAllowance`: how far a result may be from the float64 reference.

The allowance comes from eager's own error, and from how far eager's result moves when its roundings
are jittered (see `jitter.py`). Jittered runs are made only while a result would otherwise fail.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from . import chunks

# The multiples of eager's error that are allowed over a whole tensor, and at each element.
_FACTOR = 4.0
_ELEMENT_FACTOR = 2.0
_COARSEST_EAGER = 4.0  # in multiples of the jitter
# Eager and float64 compute different functions if they differ by this share of the reference's
# norm, and by this many times what rounding explains.
_DISAGREEMENT_SHARE = 0.25
_DISAGREEMENT_ROUNDINGS = 64.0
_AGREEING_SHARE = 0.1
_LARGEST_DRIFT = 0.5
# Tensor cores truncate, and a constant is rounded alike for all elements: neither averages out.
_DRIFT_FLOOR = 2 * torch.finfo(torch.bfloat16).eps


@dataclass(frozen=True)
class ErrorSize:
    """The 2-norm of an error, and its largest element."""

    norm: float = 0.0
    worst: float = 0.0

    @classmethod
    def of(cls, errors: Iterable[torch.Tensor]) -> "ErrorSize":
        """Measure an error that is given in chunks."""
        norms, worsts = [], [0.0]
        for chunk in errors:
            worst = float(chunk.max()) if chunk.numel() else 0.0
            worsts.append(worst)
            if 0 < worst < math.inf:  # scaled, so that the squares stay in range
                norms.append(worst * float((chunk / worst).square_().sum()) ** 0.5)
            else:
                norms.append(worst)
        return cls(math.hypot(*norms), max(worsts))


class ValueAllowance:
    """The error allowed in one result.

    Without a float64 reference, eager replaces it, and the jitter also covers eager's own error.
    """

    def __init__(self, eager: torch.Tensor, reference: torch.Tensor | None) -> None:
        self.eager = as_real(eager)
        self._info = torch.finfo(self.eager.dtype)
        self.dtype = torch.float64 if self.eager.dtype == torch.float64 else torch.float32
        self._has_no_reference = reference is None
        exact = self.eager if reference is None else as_real(reference)
        self.reference = _usable_reference(exact, self.eager)
        self._moves: list[ErrorSize] = []
        self._drifts: list[float] = []
        # For each element, the root of the sum of the squares of its moves.
        self.jitter = self.eager.new_zeros((), dtype=self.dtype).expand(self.eager.shape)
        self.unit = 0.0  # an element's unit is its jitter times this

    @functools.cached_property
    def eager_error(self) -> ErrorSize:
        errors = chunks.apply(distance, self.eager, self.reference)
        return ErrorSize.of(map(zero_nonfinite_, errors))

    @functools.cached_property
    def scale(self) -> ErrorSize:
        return ErrorSize.of(map(zero_nonfinite_, chunks.apply(torch.abs, self.reference)))

    @functools.cached_property
    def _eager_drift(self) -> float:
        return self.drift_of(self.eager)

    def add(self, jittered: object) -> None:
        """Add the result of one more jittered run."""
        if not isinstance(jittered, torch.Tensor) or as_real(jittered).shape != self.eager.shape:
            return
        if not self._moves:
            self.jitter = self.jitter.new_zeros(self.jitter.shape)

        def move(values: torch.Tensor, eager: torch.Tensor, jitter: torch.Tensor) -> torch.Tensor:
            moved = (values.to(self.dtype) - eager.to(self.dtype)).abs_()
            # An element that overflows in one run is bounded only with the whole tensor.
            jitter.hypot_(moved.nan_to_num(math.inf, math.inf))
            return zero_nonfinite_(moved)

        moves = chunks.apply(move, as_real(jittered), self.eager, self.jitter)
        self._moves.append(ErrorSize.of(moves))
        self._drifts.append(abs(self.drift_of(as_real(jittered)) - self._eager_drift))
        self.unit = self._coarseness() / math.sqrt(len(self._moves))

    def _coarseness(self) -> float:
        """Return 1, or more if eager's own kernels round more coarsely than the jitter does."""

        def jitters(eager: torch.Tensor, exact: torch.Tensor, jitter: torch.Tensor) -> torch.Tensor:
            ratios = distance(eager, exact).div_(jitter).mul_(math.sqrt(len(self._moves)))
            return zero_nonfinite_(ratios).clamp_(max=_COARSEST_EAGER)

        total = chunks.total(jitters, self.eager, self.reference, self.jitter)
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
        share = 0.5 + 4 / math.sqrt(elements)
        if self._has_no_reference:
            share += 1

        def bound(sizes: list[float]) -> float:
            typical = math.hypot(*sizes) / math.sqrt(len(sizes))
            return max(share * typical, 0.5 * min(sizes) + 2 * (max(sizes) - min(sizes)))

        norm = bound([size.norm for size in self._moves])
        return ErrorSize(norm, bound([size.worst for size in self._moves]))

    @property
    def overall(self) -> ErrorSize:
        """The error allowed over the whole tensor."""
        eager, floor = self.eager_error, self.floor
        return ErrorSize(_FACTOR * eager.norm + floor.norm, _FACTOR * eager.worst + floor.worst)

    @property
    def drift(self) -> float:
        return _FACTOR * (abs(self._eager_drift) + max(self._drifts, default=0.0)) + _DRIFT_FLOOR

    def without_jitter(self, eager: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
        """Return the part of each element's allowance due to eager's error and one rounding."""
        flushed = max(self._info.tiny * self._info.eps, torch.finfo(self.dtype).tiny)
        own = distance(eager, reference).mul_(_ELEMENT_FACTOR)
        own.add_(reference.abs(), alpha=self._info.eps).add_(flushed)
        return own.nan_to_num_(math.inf, math.inf)

    def drift_of(self, values: torch.Tensor) -> float:
        """Return the mean relative error, in which rounding cancels and a wrong scale does not."""

        def ratios(own: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
            exact = exact.to(self.dtype)
            noise = (eager.to(self.dtype) / exact).sub_(1).abs_() > _LARGEST_DRIFT
            found = zero_nonfinite_((own.to(self.dtype) / exact).sub_(1)).masked_fill_(noise, 0)
            return found.clamp_(-_LARGEST_DRIFT, _LARGEST_DRIFT)

        return chunks.total(ratios, values, self.eager, self.reference) / max(values.numel(), 1)

    @property
    def disagrees_with_float64(self) -> bool:
        """True if the function means something else in float64."""
        explained = _DISAGREEMENT_ROUNDINGS * self.floor.norm
        far = self.eager_error.norm > max(_DISAGREEMENT_SHARE * self.scale.norm, explained)
        return far and not self._agrees_in_part

    @functools.cached_property
    def _agrees_in_part(self) -> bool:
        """True if many elements agree, as when a narrow dtype flattens only the masked rows."""
        share = min(max(8 * self._info.eps, 2**-10), 2**-4)

        def close(eager: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
            return distance(eager, reference) < reference.abs() * share

        agreeing = chunks.total(close, self.eager, self.reference)
        return agreeing > _AGREEING_SHARE * int(self.reference.count_nonzero())


def _usable_reference(reference: torch.Tensor, eager: torch.Tensor) -> torch.Tensor:
    """Take eager's element where only float64's is out of range, as `finfo(dtype).min` is."""

    def out_of_range(exact: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        return ~(exact.abs() <= torch.finfo(own.dtype).max) & own.double().isfinite()

    def replace(exact: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
        return torch.where(out_of_range(exact, own), own.double(), exact)

    reference = reference.to(eager.device, torch.float64)
    if not chunks.any_true(out_of_range, reference, eager):
        return reference
    return chunks.elementwise(replace, torch.float64, reference, eager)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def distance(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left.to(torch.float64, copy=True).sub_(right.double()).abs_()


def zero_nonfinite_(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num_(0.0, 0.0, 0.0)
