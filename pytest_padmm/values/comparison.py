"""Judge one tensor against eager's and against a float64 reference, and word what is wrong."""

import functools
import math

import torch

from . import pieces, regions
from .allowance import ELEMENT_UNITS, LINE_UNITS, ErrorSize, ValueAllowance, distance, finite, real

_SHORTEST_LINE = 16


class Comparison:
    """One floating-point result of the code under test."""

    def __init__(self, name: str, actual: torch.Tensor, allowance: ValueAllowance) -> None:
        self.name, self.allowance = name, allowance
        self._actual = real(actual)
        self._eager, self._reference = allowance.eager, allowance.reference
        self._all = self._actual, self._eager, self._reference
        self._error = ErrorSize.of(pieces.each(_errors, *self._all))

    @property
    def relative_error(self) -> float:
        """0 where it has no meaning."""
        error, scale = self._error.norm, self.allowance.scale.norm
        return error / scale if scale and math.isfinite(error / scale) else 0.0

    @property
    def has_finite(self) -> bool:
        return pieces.anywhere(lambda piece: piece.double().isfinite(), self._actual)

    @property
    def in_doubt(self) -> bool:
        """Whether another jittered run could turn a failure into a pass."""
        if math.isinf(self._error.worst):
            return False
        return self.allowance.astray or not self._is_within()

    @functools.cached_property
    def _drift(self) -> float:
        return self.allowance.drift_of(self._actual)

    def _is_within(self) -> bool:
        whole = self.allowance.whole
        if self._error.norm > whole.norm or self._error.worst > whole.worst:
            return False
        if not pieces.anywhere(lambda a, b: a.double() != b.double(), self._actual, self._eager):
            return True
        return not self._beyond_their_own().any() and abs(self._drift) <= self.allowance.drift

    def _beyond_their_own(self) -> torch.Tensor:
        """The elements that are too far off for their own scale, or else such rows and columns."""
        allowance = self.allowance

        def in_units(*piece: torch.Tensor) -> torch.Tensor:
            excess = finite(_errors(*piece[:3]).sub_(allowance.without_jitter(*piece[1:3])))
            return excess.clamp_(min=0).div_(piece[3]).div_(allowance.unit).nan_to_num_(0, math.inf)

        units = pieces.joined(in_units, torch.float32, *self._all, allowance.jitter)
        bad = units > ELEMENT_UNITS
        if not bad.any():
            squares = units.square_()
            for dim in range(squares.ndim)[-2:]:
                if squares.shape[dim] >= _SHORTEST_LINE:
                    bad |= squares.mean(dim, keepdim=True) > LINE_UNITS**2
        return bad

    def fault(self) -> str | None:
        """Why the result is wrong, if it is."""
        allowance, whole = self.allowance, self.allowance.whole
        if nan := self.nan_fault():
            return nan
        if allowance.astray:
            return (
                f"{self.name} cannot be judged: eager itself is {allowance.eager_error.norm:.3g} "
                f"from the float64 reference, whose norm is {allowance.scale.norm:.3g}; pass a "
                "reference function that means the same in float64"
            )
        if self._is_within():
            return None
        errors = self._all_errors()
        headline, bad = "is wrong", (errors > whole.worst) | self._beyond_their_own()
        if not bad.any() and abs(self._drift) > allowance.drift:
            side = "large" if self._drift > 0 else "small"
            headline = (
                f"is wrong: on average it is {100 * abs(self._drift):.3g}% too {side}, "
                f"where {100 * allowance.drift:.3g}% is allowed"
            )
            bad = (self._actual.double().abs() - self._reference.abs()) * self._drift > 0
        elif not bad.any():
            headline, bad = "has lost precision", errors > whole.norm / math.sqrt(errors.numel())
        return (
            f"{self._report(headline, errors, bad, with_allowance=True)}\n"
            f"  worst error {self._error.worst:.3g}, eager's {allowance.eager_error.worst:.3g}, "
            f"allowed {whole.worst:.3g}\n"
            f"  error in norm {self._error.norm:.3g}, eager's {allowance.eager_error.norm:.3g}, "
            f"allowed {whole.norm:.3g}"
        )

    def nan_fault(self) -> str | None:
        if math.isfinite(self._error.worst):
            return self._nan_throughout()
        errors = self._all_errors()
        headline = "has an unexpected NaN or infinity"
        return self._nan_throughout() or self._report(headline, errors, errors.isinf())

    def _nan_throughout(self) -> str | None:
        actual = self._actual
        if not actual.numel() or pieces.anywhere(lambda piece: ~piece.double().isnan(), actual):
            return None
        found = f"{self.name} is NaN throughout: it has no finite element"
        if count := int(self._eager.double().isfinite().sum()):
            return f"{found}, where eager's has {count:,}"
        return f"{found}, and neither has eager's, so look at the function and its inputs"

    @property
    def eager_is_exact(self) -> bool:
        return not pieces.anywhere(_inexact, self._eager, self._reference)

    def exact_fault(self) -> str | None:
        """Why the result is not the float64 one rounded once, if it is not."""
        bad = pieces.joined(_inexact, torch.bool, self._actual, self._reference)
        if not bad.any():
            return None
        headline = "is not the float64 result rounded once"
        return self._nan_throughout() or self._report(headline, self._all_errors(), bad)

    def _all_errors(self) -> torch.Tensor:
        return pieces.joined(_errors, torch.float64, *self._all)

    def _allowed_at(self, at: tuple[int, ...]) -> float:
        allowance = self.allowance
        own = float(allowance.without_jitter(self._eager[at], self._reference[at]))
        own += ELEMENT_UNITS * allowance.unit * float(allowance.jitter[at])
        return min(own, allowance.whole.worst)

    def _report(
        self, headline: str, errors: torch.Tensor, bad: torch.Tensor, with_allowance: bool = False
    ) -> str:
        worst = errors.masked_fill(~bad, -1.0).argmax()
        at = tuple(map(int, torch.unravel_index(worst, errors.shape)))
        got, eager, reference = (
            float(tensor[at]) for tensor in (self._actual, self._eager, self._reference)
        )
        return (
            f"{self.name} {headline}\n{_whereabouts(bad)}\n"
            f"  worst element at {at}: got {got:.9g}, eager {eager:.9g}, float64 {reference:.9g}\n"
            f"  its error {abs(got - reference):.3g}, eager's there {abs(eager - reference):.3g}"
            + (f", allowed there {self._allowed_at(at):.3g}" if with_allowance else "")
        )


class DiscreteComparison:
    """Integers and booleans must be eager's, or what rounding makes of them at a near tie."""

    def __init__(self, name: str, actual: torch.Tensor, eager: torch.Tensor) -> None:
        self.name, self._actual, self._eager = name, actual, eager
        self._bad = actual != eager

    def add(self, other: object) -> None:
        """Take the result of the float64 run, or of a jittered one."""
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
            f"{self.name} is wrong\n{_whereabouts(self._bad)}\n"
            f"  first at {at}: got {self._actual[at].item()}, eager {self._eager[at].item()}"
        )


def _errors(actual: torch.Tensor, eager: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """Each element's error: infinite for a NaN or infinity that nothing else has there."""
    errors = distance(actual, reference)
    odd = ~errors.isfinite()
    if odd.any():
        actual, eager, reference = (tensor.double()[odd] for tensor in (actual, eager, reference))
        expected = _same(actual, eager) | _same(actual, reference)
        errors[odd] = torch.where(expected, 0.0, math.inf).to(errors)
    return errors


def _inexact(tensor: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    return tensor.double() != reference.to(tensor.dtype).double()


def _whereabouts(bad: torch.Tensor) -> str:
    return (
        f"  {int(bad.count_nonzero()):,} of {bad.numel():,} elements of size "
        f"{tuple(bad.shape)}: {regions.describe(bad)}"
    )


def _same(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left == right) | (left.isnan() & right.isnan())
