"""Judge one tensor against eager's and against a float64 reference, and word what is wrong."""

import math

import torch

from . import regions
from .allowance import ELEMENT_JITTERS, LINE_JITTERS, Allowance, ErrorSize, distance, real

_SHORTEST_LINE = 16


class Comparison:
    """One floating-point result of the code under test."""

    def __init__(self, name: str, actual: torch.Tensor, allowance: Allowance) -> None:
        self.name, self.allowance = name, allowance
        self._actual = real(actual)
        self._eager, self._reference = allowance.eager, allowance.reference
        errors = self._errors()
        self._error = ErrorSize.of(errors)
        self._drift = allowance.drift_of(self._actual)
        # What the jitter has to explain of each element's error, if anything.
        excess = errors.sub_(allowance.without_jitter()).nan_to_num_(0.0, 0.0, 0.0).clamp_(min=0)
        self._excess = excess.to(allowance.jitter.dtype) if excess.any() else None

    @property
    def relative_error(self) -> float:
        """0 where it has no meaning."""
        error, scale = self._error.norm, self.allowance.scale.norm
        return error / scale if scale and math.isfinite(error / scale) else 0.0

    @property
    def has_finite(self) -> bool:
        return bool(self._actual.double().isfinite().any())

    @property
    def in_doubt(self) -> bool:
        """Whether another jittered run could turn a failure into a pass."""
        if math.isinf(self._error.worst):
            return False
        return self.allowance.astray or not self._is_within()

    def _is_within(self) -> bool:
        whole = self.allowance.whole
        if self._error.norm > whole.norm or self._error.worst > whole.worst:
            return False
        return abs(self._drift) <= self.allowance.drift and not self._beyond_jitter().any()

    def _beyond_jitter(self) -> torch.Tensor:
        """The elements that are too far off, or else those of the rows and columns that are."""
        if self._excess is None:
            return torch.zeros_like(self._actual, dtype=torch.bool)
        jitters = (self._excess / self.allowance.jitter).nan_to_num_(0.0, math.inf)
        bad = jitters > ELEMENT_JITTERS
        if not bad.any():
            squares = jitters.square_()
            for dim in range(squares.ndim)[-2:]:
                if squares.shape[dim] >= _SHORTEST_LINE:
                    bad |= squares.mean(dim, keepdim=True) > LINE_JITTERS**2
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
        errors = self._errors()
        headline, bad = "is wrong", (errors > whole.worst) | self._beyond_jitter()
        if not bad.any() and abs(self._drift) > allowance.drift:
            side = "large" if self._drift > 0 else "small"
            headline = (
                f"is wrong: on average it is {100 * abs(self._drift):.3g}% too {side}, "
                f"where {100 * allowance.drift:.3g}% is allowed"
            )
            bad = (self._actual.double().abs() - self._reference.abs()) * self._drift > 0
        elif not bad.any():
            headline, bad = "has lost precision", errors > whole.norm / math.sqrt(errors.numel())
        own = allowance.without_jitter().add_(allowance.jitter, alpha=ELEMENT_JITTERS)
        return (
            f"{self._report(headline, errors, bad, own.clamp_(max=whole.worst))}\n"
            f"  worst error {self._error.worst:.3g}, eager's {allowance.eager_error.worst:.3g}, "
            f"allowed {whole.worst:.3g}\n"
            f"  error in norm {self._error.norm:.3g}, eager's {allowance.eager_error.norm:.3g}, "
            f"allowed {whole.norm:.3g}"
        )

    def nan_fault(self) -> str | None:
        if math.isfinite(self._error.worst):
            return self._nan_throughout()
        errors = self._errors()
        headline = "has an unexpected NaN or infinity"
        return self._nan_throughout() or self._report(headline, errors, errors.isinf())

    def _nan_throughout(self) -> str | None:
        if not self._actual.numel() or not self._actual.double().isnan().all():
            return None
        found = f"{self.name} is NaN throughout: it has no finite element"
        if count := int(self._eager.double().isfinite().sum()):
            return f"{found}, where eager's has {count:,}"
        return f"{found}, and neither has eager's, so look at the function and its inputs"

    @property
    def eager_is_exact(self) -> bool:
        return not self._inexact(self._eager).any()

    def exact_fault(self) -> str | None:
        """Why the result is not the float64 one rounded once, if it is not."""
        bad = self._inexact(self._actual)
        if not bad.any():
            return None
        headline = "is not the float64 result rounded once"
        return self._nan_throughout() or self._report(headline, self._errors(), bad)

    def _inexact(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.double() != self._reference.to(tensor.dtype).double()

    def _errors(self) -> torch.Tensor:
        """Each element's error: infinite for a NaN or infinity that nothing else has there."""
        errors = distance(self._actual, self._reference)
        odd = ~errors.isfinite()
        if odd.any():
            actual, eager, reference = (
                tensor.double()[odd] for tensor in (self._actual, self._eager, self._reference)
            )
            expected = _same(actual, eager) | _same(actual, reference)
            errors[odd] = torch.where(expected, 0.0, math.inf).to(errors)
        return errors

    def _report(
        self,
        headline: str,
        errors: torch.Tensor,
        bad: torch.Tensor,
        allowed: torch.Tensor | None = None,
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
            + ("" if allowed is None else f", allowed there {float(allowed[at]):.3g}")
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


def _whereabouts(bad: torch.Tensor) -> str:
    return (
        f"  {int(bad.count_nonzero()):,} of {bad.numel():,} elements of size "
        f"{tuple(bad.shape)}: {regions.describe(bad)}"
    )


def _same(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left == right) | (left.isnan() & right.isnan())
