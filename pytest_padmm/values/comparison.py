"""Compare one tensor with eager's and with the float64 reference, and describe the error."""

import functools
import math

import torch

from . import chunks, regions
from .allowance import ErrorSize, ValueAllowance, as_real, distance, zero_nonfinite_

# The multiples of its own jitter by which an element may be off, and a row or column in root mean
# square. On a plain matmul these come to about what the whole tensor is allowed, so they only
# decide where elements differ in scale.
_ELEMENT_UNITS = 16.0
_LINE_UNITS = 3.0
_SHORTEST_LINE = 16


class Comparison:
    """The check of one floating-point result."""

    def __init__(self, name: str, actual: torch.Tensor, allowance: ValueAllowance) -> None:
        self.name, self.allowance = name, allowance
        self._actual = as_real(actual)
        self._eager, self._reference = allowance.eager, allowance.reference
        self._all = self._actual, self._eager, self._reference
        self._error = ErrorSize.of(chunks.apply(_errors, *self._all))

    @property
    def relative_error(self) -> float:
        """The error's norm over the reference's, or 0 if that is undefined."""
        error, scale = self._error.norm, self.allowance.scale.norm
        return error / scale if scale and math.isfinite(error / scale) else 0.0

    @property
    def has_finite(self) -> bool:
        return chunks.any_true(lambda chunk: chunk.double().isfinite(), self._actual)

    @property
    def in_doubt(self) -> bool:
        """True if another jittered run could turn a failure into a pass."""
        if math.isinf(self._error.worst):
            return False
        return self.allowance.disagrees_with_float64 or not self._is_allowed()

    @functools.cached_property
    def _drift(self) -> float:
        return self.allowance.drift_of(self._actual)

    def _is_allowed(self) -> bool:
        overall = self.allowance.overall
        if self._error.norm > overall.norm or self._error.worst > overall.worst:
            return False
        if not chunks.any_true(lambda a, b: a.double() != b.double(), self._actual, self._eager):
            return True
        return not self._outliers().any() and abs(self._drift) <= self.allowance.drift

    def _outliers(self) -> torch.Tensor:
        """Mark the elements too far off for their own scale, or else such rows and columns."""
        allowance = self.allowance

        def in_units(
            actual: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor, jitter: torch.Tensor
        ) -> torch.Tensor:
            excess = _errors(actual, eager, exact).sub_(allowance.without_jitter(eager, exact))
            zero_nonfinite_(excess).clamp_(min=0)
            return excess.div_(jitter).div_(allowance.unit).nan_to_num_(0, math.inf)

        units = chunks.elementwise(in_units, torch.float32, *self._all, allowance.jitter)
        bad = units > _ELEMENT_UNITS
        if not bad.any():
            squares = units.square_()
            for dim in range(squares.ndim)[-2:]:
                if squares.shape[dim] >= _SHORTEST_LINE:
                    bad |= squares.mean(dim, keepdim=True) > _LINE_UNITS**2
        return bad

    def fault(self) -> str | None:
        """Describe what is wrong with the result, or return None."""
        allowance, overall = self.allowance, self.allowance.overall
        if nan := self.nan_fault():
            return nan
        if allowance.disagrees_with_float64:
            return (
                f"{self.name} cannot be judged: eager itself is {allowance.eager_error.norm:.3g} "
                f"from the float64 reference, whose norm is {allowance.scale.norm:.3g}; pass a "
                "reference function that means the same in float64"
            )
        if self._is_allowed():
            return None
        errors = self._all_errors()
        headline, bad = "is wrong", (errors > overall.worst) | self._outliers()
        if not bad.any() and abs(self._drift) > allowance.drift:
            side = "large" if self._drift > 0 else "small"
            headline = (
                f"is wrong: on average it is {100 * abs(self._drift):.3g}% too {side}, "
                f"where {100 * allowance.drift:.3g}% is allowed"
            )
            bad = (self._actual.double().abs() - self._reference.abs()) * self._drift > 0
        elif not bad.any():
            headline, bad = "has lost precision", errors > overall.norm / math.sqrt(errors.numel())
        return (
            f"{self._report(headline, errors, bad, with_allowance=True)}\n"
            f"  worst error {self._error.worst:.3g}, eager's {allowance.eager_error.worst:.3g}, "
            f"allowed {overall.worst:.3g}\n"
            f"  error in norm {self._error.norm:.3g}, eager's {allowance.eager_error.norm:.3g}, "
            f"allowed {overall.norm:.3g}"
        )

    def nan_fault(self) -> str | None:
        if all_nan := self._all_nan_fault():
            return all_nan
        if math.isfinite(self._error.worst):
            return None
        errors = self._all_errors()
        return self._report("has an unexpected NaN or infinity", errors, errors.isinf())

    def _all_nan_fault(self) -> str | None:
        actual = self._actual
        if not actual.numel() or chunks.any_true(lambda chunk: ~chunk.double().isnan(), actual):
            return None
        found = f"{self.name} is NaN throughout: it has no finite element"
        if count := int(self._eager.double().isfinite().sum()):
            return f"{found}, where eager's has {count:,}"
        return f"{found}, and neither has eager's, so look at the function and its inputs"

    @property
    def eager_is_exact(self) -> bool:
        return not chunks.any_true(_inexact, self._eager, self._reference)

    def exact_fault(self) -> str | None:
        """Describe how the result differs from the float64 one rounded once, or return None."""
        bad = chunks.elementwise(_inexact, torch.bool, self._actual, self._reference)
        if not bad.any():
            return None
        headline = "is not the float64 result rounded once"
        return self._all_nan_fault() or self._report(headline, self._all_errors(), bad)

    def _all_errors(self) -> torch.Tensor:
        return chunks.elementwise(_errors, torch.float64, *self._all)

    def _allowed_at(self, at: tuple[int, ...]) -> float:
        allowance = self.allowance
        own = float(allowance.without_jitter(self._eager[at], self._reference[at]))
        own += _ELEMENT_UNITS * allowance.unit * float(allowance.jitter[at])
        return min(own, allowance.overall.worst)

    def _report(
        self, headline: str, errors: torch.Tensor, bad: torch.Tensor, with_allowance: bool = False
    ) -> str:
        worst = errors.masked_fill(~bad, -1.0).argmax()
        at = tuple(map(int, torch.unravel_index(worst, errors.shape)))
        got, eager, reference = (float(tensor[at]) for tensor in self._all)
        return (
            f"{self.name} {headline}\n{_locate(bad)}\n"
            f"  worst element at {at}: got {got:.9g}, eager {eager:.9g}, float64 {reference:.9g}\n"
            f"  its error {abs(got - reference):.3g}, eager's there {abs(eager - reference):.3g}"
            + (f", allowed there {self._allowed_at(at):.3g}" if with_allowance else "")
        )


class DiscreteComparison:
    """The check of integers or booleans: each must match eager, float64 or a jittered run."""

    def __init__(self, name: str, actual: torch.Tensor, eager: torch.Tensor) -> None:
        self.name, self._actual, self._eager = name, actual, eager
        self._bad = actual != eager

    def add(self, other: object) -> None:
        """Also accept the values of the float64 run or of a jittered one, as at a near tie."""
        if isinstance(other, torch.Tensor) and other.shape == self._actual.shape:
            self._bad &= self._actual != other

    @property
    def in_doubt(self) -> bool:
        return bool(self._bad.any())

    def fault(self) -> str | None:
        if not self.in_doubt:
            return None
        at = tuple(self._bad.nonzero()[0].tolist())
        return (
            f"{self.name} is wrong\n{_locate(self._bad)}\n"
            f"  first at {at}: got {self._actual[at].item()}, eager {self._eager[at].item()}"
        )


def _errors(actual: torch.Tensor, eager: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """Return each element's error. It is infinite for an unexpected NaN or infinity."""
    errors = distance(actual, reference)
    nonfinite = ~errors.isfinite()
    if nonfinite.any():
        actual, eager, reference = (
            tensor.double()[nonfinite] for tensor in (actual, eager, reference)
        )
        expected = _same(actual, eager) | _same(actual, reference)
        errors[nonfinite] = torch.where(expected, 0.0, math.inf).to(errors)
    return errors


def _inexact(tensor: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    return tensor.double() != reference.to(tensor.dtype).double()


def _locate(bad: torch.Tensor) -> str:
    return (
        f"  {int(bad.count_nonzero()):,} of {bad.numel():,} elements of size "
        f"{tuple(bad.shape)}: {regions.describe(bad)}"
    )


def _same(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left == right) | (left.isnan() & right.isnan())
