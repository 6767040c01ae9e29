"""Record why Inductor's shape padding pass decides as it does."""

import contextlib
import functools
import statistics
import timeit
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from ..._torch import compiling, pad_mm, private
from ..._torch.private import Private
from ...matmuls.records import Matmul, Timings, Trial
from ...matmuls.sites import Site, site_of
from ...rules import policy
from ...timing.lock import GpuLock, Use
from . import trials

# Returns the plain and padded times to decide a matmul by, or None to have Inductor measure them.
TimingsFor = Callable[[Matmul], Timings | None]
_LAUNCHES = 5


class _NeedsTiming(Exception):
    """The pass asked for a timing that this target cannot give."""


class Decisions:
    """An observer of `should_pad`, which also supplies timings that the test or target fixes."""

    def __init__(self, timings_for: TimingsFor, can_time: bool, lock: GpuLock) -> None:
        self._timings_for, self._can_time, self._lock = timings_for, can_time, lock
        self._timed: dict[str, dict[str, Timings | None]] = {}  # by the pass's cache key

    def watching(self) -> private.Patch:
        """Patch `should_pad`, through which the pass asks about each misaligned matmul.

        Its answer is a bare bool, so each of its steps is patched too, for that one call, and the
        step that answered gives the reason. If torch adds a step, the reason is `unexplained`.
        If it pads without asking here, `Sites.read` raises.
        """
        for name in (*pad_mm.STEPS, pad_mm.GET_TIMER, pad_mm.IS_PADDING_FREE):
            name.get()
        return pad_mm.SHOULD_PAD.wrap(self._should_pad)

    def _should_pad(self, real: Callable[..., bool], match: Any, *args: Any, **kw: Any) -> bool:
        site = site_of(match.output_node())
        if site.is_approved:  # a subgraph goes through the pass again, already padded
            return real(match, *args, **kw)
        steps = _DecisionSteps(
            site, lambda: self._timings_for(site.matmul), self._can_time, self._lock
        )
        # The pass draws operands for its timings first, which is wasted when it times nothing.
        timed = self._can_time and self._timings_for(site.matmul) is None
        operands = contextlib.nullcontext() if timed else _operands_without_memory()
        try:
            with steps.recording(), operands, self._lock.holding(Use.SHARED):
                approved = bool(real(match, *args, **kw))
        except _NeedsTiming:
            approved = False
            site.note(reason="needs_timing")
        else:
            self._explain(site, steps, approved)
        site.is_approved = approved
        return approved

    def _explain(self, site: Site, steps: "_DecisionSteps", approved: bool) -> None:
        config = compiling.CONFIG.get()
        results, arguments = steps.results, steps.arguments
        site.note(multiplier=policy.multiplier(config.post_grad_fusion_options))
        reason = site.matmul.reason
        if pad_mm.FASTER in results:
            key, plain, padded = arguments[pad_mm.FASTER]
            # The plain variant's time may come from the pass's cache.
            launches = steps.launches.get("plain", 0.0), steps.launches.get("padded", 0.0)
            self._timed[key] = {
                "timings": (float(plain), float(padded)),
                "launches": launches if any(launches) else None,
            }
            site.note(reason="timed", trials=tuple(steps.trials), **self._timed[key])
        elif results.get(pad_mm.CACHED) is not None:
            # A matmul is asked about once for each pattern that fits it.
            if reason not in ("timed", "heuristic"):
                site.note(reason="cached", **self._timed.get(arguments[pad_mm.CACHED][0], {}))
        elif results.get(pad_mm.HEURISTIC) is not None:
            site.note(reason="heuristic")
        elif results.get(pad_mm.LARGE_K):
            site.note(reason="large_k")
        elif results.get(pad_mm.COMPUTE_BOUND) is False:
            site.note(reason="memory_bound")
        elif approved:
            site.note(reason="forced" if config.force_shape_pad else "unexplained")
        elif results.get(pad_mm.ELIGIBLE) and pad_mm.WORTHWHILE not in results:
            site.note(reason="pointwise")
        elif reason == "ineligible" and site.is_eligible and config.deterministic:
            site.note(reason="deterministic")
        elif results.get(pad_mm.ELIGIBLE):
            site.note(reason="unexplained")


class _DecisionSteps:
    """The steps that one call of `should_pad` took."""

    def __init__(
        self, site: Site, given: Callable[[], Timings | None], can_time: bool, lock: GpuLock
    ) -> None:
        self._site, self._given, self._can_time, self._lock = site, given, can_time, lock
        self.launches: dict[str, float] = {}
        self.results: dict[Private, Any] = {}
        self.arguments: dict[Private, tuple[Any, ...]] = {}
        self.free: dict[str, bool] = {}
        self.trials: list[Trial] = []

    def recording(self) -> private.Patch:
        return private.together(
            *(name.wrap(self._step(name)) for name in pad_mm.STEPS),
            pad_mm.IS_PADDING_FREE.wrap(self._is_free),
            pad_mm.GET_TIMER.wrap(self._timer),
        )

    def _step(self, name: Private) -> Callable[..., Any]:
        def step(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            self.arguments[name] = args
            self.results[name] = real(*args, **kwargs)
            return self.results[name]

        return step

    def _is_free(self, real: Callable[..., bool], match: Any, operand: str) -> bool:
        self.free[operand] = bool(real(match, operand))
        if len(self.free) == 2:
            self._site.note(free_padding=(self.free["mat1"], self.free["mat2"]))
        return self.free[operand]

    def _timer(
        self, real: Callable[..., Callable[..., float]], *device: str
    ) -> Callable[..., float]:
        def time(variant: Callable[[], None]) -> float:
            side = pad_mm.TIMED_SIDES.get(variant.__name__)
            if side is None:
                raise private.changed(f"{pad_mm.SHOULD_PAD} times an unknown {variant.__name__}")
            given = self._given()  # asked now, when the site has all that the pass keys on
            if given is None and not self._can_time:
                raise _NeedsTiming
            self.trials.append(trials.inspect(side, variant))
            if given is not None:
                return given[side == "padded"]
            with self._lock.holding(Use.ALONE):
                reading = real(*device)(variant)
                seconds = timeit.repeat(variant, number=1, repeat=_LAUNCHES)
                torch.cuda.synchronize()
            self.launches[side] = round(1000 * statistics.median(seconds), 4)
            return reading

        return time


def _operands_without_memory() -> private.Patch:
    def on_meta(make: Callable[..., torch.Tensor], *args: Any, **options: Any) -> torch.Tensor:
        return make(*args, **options | {"device": "meta"})

    return private.together(
        mock.patch("torch.randn", functools.partial(on_meta, torch.empty)),
        mock.patch("torch.randn_like", functools.partial(on_meta, torch.empty_like)),
    )
