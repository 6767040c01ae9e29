"""Measure one function for a baseline, or two against each other."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from . import paired, streaming
from .batch import Batch, Pace
from .control import Controls
from .first_look import FirstLook, first_look
from .l2_flush import Workload
from .lock import GpuLock, Use
from .meters import NoProfiler
from .methods import Method
from .nvml import Nvml
from .samples import Measurement, StreamingTimes

# Compiling, autotuning and recording a CUDA graph are over after that many calls.
_WARM_UP_CALLS = 2
_OVERHEAD_S = 100e-6  # of the flush and two waits
# The GPU rests this many times as long as it worked, which keeps it off its power limit.
_REST_FACTOR = 2.0
_LEAST_WAIT_S, _MOST_WAIT_S = 150e-6, 0.05


@dataclass(frozen=True)
class _Budget:
    seconds: float
    fewest: int
    most: int

    def rounds(self, round_s: float, effort: int = 1) -> int:
        return effort * min(max(int(self.seconds / round_s), self.fewest), self.most)


_SINGLE_BUDGET, _PAIRED_BUDGET = _Budget(0.04, 12, 60), _Budget(0.06, 10, 300)


@dataclass(frozen=True)
class Timer:
    device: torch.device
    lock: GpuLock
    profiler_is_busy: Callable[[], bool]
    # Entered around the first calls, in which the function may compile and tune itself.
    warming: Callable[[], contextlib.AbstractContextManager[object]]

    @property
    def gpu_name(self) -> str:
        return torch.cuda.get_device_name(self.device)

    def measure(self, call: Workload, method: Method = Method(), effort: int = 1) -> Measurement:
        """Measure one function. `effort` multiplies the time that is spent on sampling."""
        with self._warmed_up([call]) as nvml:
            controls = Controls(self.device, nvml)
            traces = method.measure != "end_to_end" and not self.profiler_is_busy()
            streams = streaming.find(call) if traces else None
            with self.lock.holding(Use.ALONE):
                look = first_look(call, self.device)
                nvml.cool_down()
                wait = _blocking_wait_s([look])
                rest = max(0.0, _REST_FACTOR * look.total_s - wait)
                rounds = _SINGLE_BUDGET.rounds(look.total_s + wait + rest, effort)
                pace = Pace(rounds, rest, wait)
                (measured,) = self._measure_batch([call], [look], method, pace, streams)
                control = controls.measure()
                disturbance = self._disturbance(measured, nvml, thorough=effort > 1)
        return replace(measured, control=control, disturbance=disturbance or controls.disturbance)

    def compare(
        self,
        reference: Workload,
        candidate: Workload,
        method: Method = Method(),
        threshold: float = 3.0,
    ) -> paired.Ratio:
        calls = [reference, candidate]
        with self._warmed_up(calls) as nvml, self.lock.holding(Use.ALONE):
            looks = [first_look(call, self.device) for call in calls]
            rounds = _PAIRED_BUDGET.rounds(sum(look.total_s + _OVERHEAD_S for look in looks))
            drawn = itertools.count()

            def draw(size: int) -> list[Measurement]:
                pace = Pace(size * rounds, 0, _blocking_wait_s(looks))
                sides = self._measure_batch(calls, looks, method, pace)
                disturbance = self._disturbance(sides[0], nvml, thorough=next(drawn) > 0)
                return [replace(side, disturbance=disturbance) for side in sides]

            return paired.compare(draw, threshold)

    @contextlib.contextmanager
    def _warmed_up(self, calls: Sequence[Workload]) -> Iterator[Nvml]:
        with torch.random.fork_rng([self.device]), torch.cuda.device(self.device):
            with self.warming():
                for call in list(calls) * _WARM_UP_CALLS:
                    call()
            yield Nvml(self.device)

    def _disturbance(self, measured: Measurement, nvml: Nvml, thorough: bool) -> str | None:
        """Say what disturbed a measurement, if anything.

        Looking for other load is slow, so workers that share a GPU do it only if `thorough`.
        """
        found = measured.disturbance or nvml.throttling()
        return found or (nvml.other_load() if thorough or not self.lock.is_shared else None)

    def _measure_batch(
        self,
        calls: Sequence[Workload],
        looks: Sequence[FirstLook],
        method: Method,
        pace: Pace,
        streams: streaming.StreamingKernels | None = None,
    ) -> list[Measurement]:
        batch, remark = Batch(calls, method, pace, self.device), None
        try:
            if self.profiler_is_busy():
                raise NoProfiler("another profiler is active")
            series = batch.time_with_profiler()
        except NoProfiler as why:
            series = batch.time_with_events()
            on_host = method.measure == "end_to_end"
            effect = "kernels are not named" if on_host else "timed with CUDA events"
            remark = f"{effect}, since {why}"
        name = method.name(profiled=remark is None, paired=len(calls) > 1)
        stalls = "another process is taking turns on the GPU" if batch.stalled else None
        return [
            Measurement(
                samples_us=each.samples_us,
                kernels_us=each.kernels_us,
                method=name,
                peak_bytes=look.peak_bytes,
                clock_mhz=batch.clock_mhz,
                disturbance=stalls,
                remark=remark,
                streaming=StreamingTimes(streams.digest, each.times_us(streams.names))
                if streams and each.traced
                else None,
            )
            for each, look in zip(series, looks, strict=True)
        ]


def _blocking_wait_s(looks: Sequence[FirstLook]) -> float:
    """Return a wait long enough for the host to launch a whole call, though tracing slows it."""
    return min(_LEAST_WAIT_S + 2 * max(look.launch_s for look in looks), _MOST_WAIT_S)
