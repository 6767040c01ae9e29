"""Judge one tensor against eager's and against a float64 reference."""

import math
from dataclasses import dataclass

import torch

from . import regions

# How many times eager's error is allowed, in norm and at the worst element.
FACTOR = 4.0
# Eager is no yardstick when it misses the reference by this much of the reference's norm
# and by this many times what rounding explains.
_ASTRAY_SHARE = 0.25
_ASTRAY_ROUNDINGS = 64.0
_SETTLED_ELEMENTS = 64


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
        return cls(worst * float(torch.linalg.vector_norm(error / worst)), worst)


class Floor:
    """The error that rounding alone explains, from runs of eager with every rounding jittered.

    The jitter is a whole unit in the last place, where rounding moves by half of one at
    most. So half of it is allowed when many elements average out, and up to 4.5 times it
    when a single element, such as a loss, may be unlucky.
    """

    def __init__(self) -> None:
        self._sizes: list[ErrorSize] = []

    def add(self, jittered: torch.Tensor, eager: torch.Tensor) -> None:
        moved = _distance(_real(jittered), _real(eager))
        self._sizes.append(ErrorSize.of(moved.nan_to_num_(0.0, 0.0, 0.0)))

    @property
    def elements(self) -> float:
        """About how many elements carry the noise."""
        return min((s.norm / s.worst) ** 2 if s.worst else 1.0 for s in self._sizes)

    @property
    def settled(self) -> bool:
        """Whether another run would hardly change the estimate."""
        return bool(self._sizes) and len(self._sizes) * self.elements >= _SETTLED_ELEMENTS

    @property
    def size(self) -> ErrorSize:
        if not self._sizes:
            return ErrorSize()
        share = 0.5 + 4 / math.sqrt(self.elements)
        norm = math.hypot(*(s.norm for s in self._sizes)) / math.sqrt(len(self._sizes))
        worst = math.hypot(*(s.worst for s in self._sizes)) / math.sqrt(len(self._sizes))
        return ErrorSize(share * norm, share * worst)


class Comparison:
    """One result of the code under test, beside eager's and the reference's."""

    def __init__(
        self, name: str, actual: torch.Tensor, eager: torch.Tensor, reference: torch.Tensor
    ) -> None:
        self.name = name
        self.floor = Floor()
        self._actual, self._eager, self._reference = map(_real, (actual, eager, reference))
        self._error = ErrorSize.of(self._errors())
        eager_errors = _distance(self._eager, self._reference).nan_to_num_(0.0, 0.0, 0.0)
        self._eager_error = ErrorSize.of(eager_errors)
        self._scale = ErrorSize.of(self._reference.abs().nan_to_num_(0.0, 0.0, 0.0))

    @property
    def relative_error(self) -> float:
        """0 where it has no meaning."""
        error, scale = self._error.norm, self._scale.norm
        return error / scale if scale and math.isfinite(error / scale) else 0.0

    @property
    def _allowed(self) -> ErrorSize:
        eager, floor = self._eager_error, self.floor.size
        return ErrorSize(FACTOR * eager.norm + floor.norm, FACTOR * eager.worst + floor.worst)

    @property
    def _within(self) -> bool:
        allowed = self._allowed
        return self._error.norm <= allowed.norm and self._error.worst <= allowed.worst

    @property
    def _astray(self) -> bool:
        explained = _ASTRAY_ROUNDINGS * self.floor.size.norm
        return self._eager_error.norm > max(_ASTRAY_SHARE * self._scale.norm, explained)

    @property
    def needs_floor(self) -> bool:
        """Whether a better estimate of the floor could turn a failure into a pass."""
        return self._astray or (not self._within and math.isfinite(self._error.worst))

    def fault(self) -> str | None:
        """Why the result is wrong, if it is."""
        if self._actual.numel() and not self._actual.double().isfinite().any():
            return f"{self.name} has no finite element, so there is nothing to compare"
        if self._astray:
            return (
                f"{self.name} cannot be judged: eager itself is {self._eager_error.norm:.3g} "
                f"from the float64 reference, whose norm is {self._scale.norm:.3g}; pass a "
                "reference function that means the same in float64"
            )
        if self._within:
            return None
        errors, allowed = self._errors(), self._allowed
        bad = errors > allowed.worst
        if math.isinf(self._error.worst):
            headline, bad = "has an unexpected NaN or infinity", errors.isinf()
        elif bad.any():
            headline = "is wrong"
        else:
            headline = "has lost precision"
            bad = errors > allowed.norm / math.sqrt(errors.numel())
        return (
            f"{self._report(headline, errors, bad)}\n"
            f"  worst error {self._error.worst:.3g}, eager's {self._eager_error.worst:.3g}, "
            f"allowed {allowed.worst:.3g}\n"
            f"  error in norm {self._error.norm:.3g}, eager's {self._eager_error.norm:.3g}, "
            f"allowed {allowed.norm:.3g}"
        )

    @property
    def eager_is_exact(self) -> bool:
        return not self._inexact(self._eager).any()

    def exact_fault(self) -> str | None:
        """Why the result is not the float64 one rounded once, if it is not."""
        bad = self._inexact(self._actual)
        if not bad.any():
            return None
        errors = self._errors().masked_fill_(~bad, -1.0)
        return self._report("is not the float64 result rounded once", errors, bad)

    def _inexact(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.double() != self._reference.to(tensor.dtype).double()

    def _errors(self) -> torch.Tensor:
        """Each element's error: infinite for a NaN or infinity that nothing else has there."""
        errors = _distance(self._actual, self._reference)
        odd = ~errors.isfinite()
        if odd.any():
            actual, eager, reference = (
                tensor.double()[odd] for tensor in (self._actual, self._eager, self._reference)
            )
            expected = _same(actual, eager) | _same(actual, reference)
            errors[odd] = torch.where(expected, 0.0, math.inf).to(errors)
        return errors

    def _report(self, headline: str, errors: torch.Tensor, bad: torch.Tensor) -> str:
        at = tuple(map(int, torch.unravel_index(errors.argmax(), errors.shape)))
        got, eager, reference = (
            float(tensor[at]) for tensor in (self._actual, self._eager, self._reference)
        )
        return (
            f"{self.name} {headline}\n{_whereabouts(bad)}\n"
            f"  worst element at {at}: got {got:.9g}, eager {eager:.9g}, float64 {reference:.9g}\n"
            f"  its error {abs(got - reference):.3g}, eager's there {abs(eager - reference):.3g}"
        )


def discrete_fault(
    name: str, actual: torch.Tensor, eager: torch.Tensor, reference: torch.Tensor
) -> str | None:
    """Integers and booleans must be eager's or the reference's, which differ at near ties."""
    bad = (actual != eager) & (actual != reference)
    if not bad.any():
        return None
    at = tuple(bad.nonzero()[0].tolist())
    return (
        f"{name} is wrong\n{_whereabouts(bad)}\n"
        f"  first at {at}: got {actual[at].item()}, eager {eager[at].item()}"
    )


def _whereabouts(bad: torch.Tensor) -> str:
    return (
        f"  {int(bad.count_nonzero()):,} of {bad.numel():,} elements of size "
        f"{tuple(bad.shape)}: {regions.describe(bad)}"
    )


def _real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _distance(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left.to(torch.float64, copy=True).sub_(right.double()).abs_()


def _same(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left == right) | (left.isnan() & right.isnan())
