"""What the `strided` and `inductor` fixtures return."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytest
import torch

from ..errors import CannotTell
from ..factory import ScaledOperands, scaled_operands, strided_tensor
from ..inductor.targets import Target
from ..reference.calls import Call
from ..report import script
from ..run import Recipe, Run, given_timings
from ..tensors import guards
from ..timing.lock import GpuLock


class Strided:
    """`strided_tensor` on the target's device. A test's values do not depend on other tests."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._seeds = itertools.count(1 << 20)
        self._guards: list[guards.Guard] = []

    def __call__(
        self,
        size: Sequence[int],
        stride: Sequence[int] | None = None,
        *,
        seed: int | None = None,
        **options: Any,
    ) -> torch.Tensor:
        seed = next(self._seeds) if seed is None else seed
        tensor = strided_tensor(size, stride, seed=seed, **{"device": self.device, **options})
        self._guards.extend(filter(None, [guards.guard_of(tensor)]))
        return tensor

    def scaled(self, shape: Sequence[int], **options: Any) -> ScaledOperands:
        """`scaled_operands` on the target's device."""
        defaults: dict[str, Any] = {"device": self.device, "seed": next(self._seeds)}
        operands = scaled_operands(shape, **defaults | options)
        self._guards.extend(filter(None, map(guards.guard_of, operands)))
        return operands

    def damage(self) -> list[str]:
        return [damage for guard in self._guards if (damage := guard.damage())]

    def close(self) -> None:
        self._guards.clear()


class Inductor:
    def __init__(self, target: Target, lock: GpuLock, skip_later: Callable[[str], None]) -> None:
        self._target, self._lock, self._skip_later = target, lock, skip_later
        self._runs: list[Run] = []
        self._precision = "highest"

    def __call__(
        self,
        fn: Callable[..., Any],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
        backward: bool = False,
        timings: Sequence[float] | None = None,
        target: Target | None = None,
        candidate: int | None = None,
        **compile_options: Any,
    ) -> Run:
        """Compile `fn` and call it. `timings=(plain_ms, padded_ms)` replaces Inductor's own.

        `target` replaces the test's for this run, as a test of several cards needs.
        `candidate` has each product take its candidate of that number, or its last, untimed.
        """
        __tracebackhide__ = True
        if not callable(fn):
            raise TypeError(f"expected a function or a module, got {type(fn).__name__}")
        if candidate is not None and not (isinstance(candidate, int) and candidate >= 0):
            raise ValueError(f"candidate is a number from 0, got {candidate!r}")
        target = target or self._target

        def cannot_tell(what: str) -> None:
            self._skip_later(f"{target.name} cannot tell {what}")

        stand_in = given_timings(timings)
        recipe = Recipe(
            fn, target, self._lock, config or {}, stand_in, compile_options, cannot_tell, candidate
        )
        tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
        self._precision = "high" if tf32 else "highest"
        call = Call(fn, args, kwargs or {}, backward)
        _check_devices(target, call.start.tensors)
        try:
            self._runs.append(Run(recipe, call))
        except CannotTell as what:
            pytest.skip(f"{target.name} cannot tell {what}")
        return self._runs[-1]

    @property
    def error(self) -> float | None:
        return max((run.error for run in self._runs if run.error is not None), default=None)

    @property
    def compile_s(self) -> float | None:
        return sum(run.compile_s for run in self._runs) or None

    @property
    def script(self) -> str | None:
        """For the last run, if that has a single product."""
        if len(products := self._runs[-1].products if self._runs else []) != 1:
            return None
        return script.of_product(products[0], self._runs[-1].config, self._precision)

    def close(self) -> None:
        while self._runs:
            self._runs.pop().close()


def _check_devices(target: Target, inputs: Mapping[str, torch.Tensor]) -> None:
    """On another device nothing would be padded, and the baseline would say so."""
    kinds = {tensor.device.type for tensor in inputs.values()}
    if kinds and target.device.type not in kinds:
        raise ValueError(
            f"the target is {target.name}, but the inputs are on {', '.join(kinds)}: "
            "make them with `strided`, or move them to padmm_target.device"
        )
