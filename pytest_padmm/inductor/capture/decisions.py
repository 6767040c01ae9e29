"""Record why Inductor's shape padding pass decides as it does."""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from ..._torch import private
from ...rules import policy
from ...timing.lock import GpuLock, Use
from . import trials
from .records import Timings, Trial
from .sites import PAD_MM, Site, site_of

StandIn = Callable[[Site], Timings | None]
# The steps of the decision, each of which the pass looks up by name when it gets there.
_STEPS = (
    "can_pad",
    "_should_pad",
    "should_pad_mm_bf16",
    "is_mm_compute_bound",
    "get_cached_should_pad",
    "run_autoheuristic",
    "is_padded_faster",
)
_SIDES = {"orig_bench_fn": "plain", "pad_bench_fn": "padded"}


class _NeedsTiming(Exception):
    """The pass asked for a timing that this target cannot give."""


class Decisions:
    """Watches `should_pad`, and answers its timings where the test or the target says so."""

    def __init__(self, stand_in: StandIn, can_time: bool, lock: GpuLock) -> None:
        self._stand_in, self._can_time, self._lock = stand_in, can_time, lock
        self._timings_by_key: dict[str, Timings] = {}

    def watching(self) -> private.Patch:
        for name in (*_STEPS, "get_do_bench", "should_exclude_padding_time"):
            private.find(f"{PAD_MM}:{name}")
        return private.wrap(f"{PAD_MM}:should_pad", self._should_pad)

    def _should_pad(self, real: Callable[..., bool], match: Any, *args: Any, **kw: Any) -> bool:
        site = site_of(match.output_node())
        if site.approved:  # a subgraph goes through the pass again, already padded
            return real(match, *args, **kw)
        given = self._stand_in(site)
        trail = _Trail(given, self._can_time, self._lock)
        # The pass draws operands for its timings first, which is wasted when it times nothing.
        timed = self._can_time and given is None
        operands = contextlib.nullcontext() if timed else mock.patch("torch.randn", torch.empty)
        try:
            with trail.recording(), operands, self._lock.holding(Use.SHARED):
                approved = bool(real(match, *args, **kw))
        except _NeedsTiming:
            approved = False
            site.reason = "needs_timing"
        else:
            self._explain(site, trail, approved)
        site.approved = approved
        if len(trail.free) == 2:
            site.free_padding = (trail.free["mat1"], trail.free["mat2"])
        return approved

    def _explain(self, site: Site, trail: "_Trail", approved: bool) -> None:
        config = private.find("torch._inductor:config")
        results, arguments = trail.results, trail.arguments
        site.multiplier = policy.multiplier(config.post_grad_fusion_options)
        if "is_padded_faster" in results:
            key, plain, padded = arguments["is_padded_faster"]
            site.timings = self._timings_by_key[key] = (float(plain), float(padded))
            site.reason, site.trials = "timed", tuple(trail.trials)
        elif results.get("get_cached_should_pad") is not None:
            # A matmul is asked about once for each pattern that fits it.
            if site.reason not in ("timed", "heuristic"):
                site.reason = "cached"
                site.timings = self._timings_by_key.get(arguments["get_cached_should_pad"][0])
        elif results.get("run_autoheuristic") is not None:
            site.reason = "heuristic"
        elif results.get("should_pad_mm_bf16"):
            site.reason = "large_k"
        elif results.get("is_mm_compute_bound") is False:
            site.reason = "memory_bound"
        elif approved:
            site.reason = "forced" if config.force_shape_pad else "unexplained"
        elif results.get("can_pad") and "_should_pad" not in results:
            site.reason = "pointwise"
        elif site.reason == "ineligible" and site.eligible and config.deterministic:
            site.reason = "deterministic"
        elif results.get("can_pad"):
            site.reason = "unexplained"


class _Trail:
    """The steps that one call of `should_pad` took."""

    def __init__(self, given: Timings | None, can_time: bool, lock: GpuLock) -> None:
        self._given, self._can_time, self._lock = given, can_time, lock
        self.results: dict[str, Any] = {}
        self.arguments: dict[str, tuple[Any, ...]] = {}
        self.free: dict[str, bool] = {}
        self.trials: list[Trial] = []

    def recording(self) -> private.Patch:
        return private.together(
            *(private.wrap(f"{PAD_MM}:{name}", self._step(name)) for name in _STEPS),
            private.wrap(f"{PAD_MM}:should_exclude_padding_time", self._is_free),
            private.wrap(f"{PAD_MM}:get_do_bench", self._timer),
        )

    def _step(self, name: str) -> Callable[..., Any]:
        def step(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            self.arguments[name] = args
            self.results[name] = real(*args, **kwargs)
            return self.results[name]

        return step

    def _is_free(self, real: Callable[..., bool], match: Any, operand: str) -> bool:
        self.free[operand] = bool(real(match, operand))
        return self.free[operand]

    def _timer(self, real: Callable[[], Callable[..., float]]) -> Callable[..., float]:
        def time(variant: Callable[[], None]) -> float:
            side = _SIDES.get(variant.__name__)
            if side is None:
                raise private.changed(f"{PAD_MM} times an unknown {variant.__name__}")
            if self._given is None and not self._can_time:
                raise _NeedsTiming
            self.trials.append(trials.inspect(side, variant))
            if self._given is not None:
                return self._given[side == "padded"]
            with self._lock.holding(Use.ALONE):
                return real()(variant)

        return time
