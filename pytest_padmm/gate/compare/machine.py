"""Estimate how much of a change in latency is due to the machine and not the code."""

from dataclasses import dataclass

from ...timing.methods import includes_host
from ..schema.baselines import Latency

# Healthy GPUs of one model differ by less than this under load. It caps any correction.
GPU_SPREAD = 1.06
_STREAMING_SPREAD = 1.08  # the same, for a matmul that `timing.streaming` finds
# The clock under one kernel drifts by this much on one GPU, whatever the control shows.
_CLOCK_DRIFT = 1.02
_LEAST_COMMON_SHARE = 0.9  # of the time, for two runs to count as running the same kernels
# Smaller changes of the controls are their own noise.
_COPY_NOISE, _HOST_NOISE = 1.05, 1.03


@dataclass(frozen=True)
class Allowance:
    """The machine's effect on a time, as factors. Above 1, the machine is slower now."""

    known: float = 1.0  # its measured effect on this function
    doubts: tuple[tuple[str, float], ...] = ()  # further possible effects, each with its evidence
    # Its effect on the matmuls that stream a matrix, if both sides ran the same ones.
    # `known` and `doubts` then apply to the rest of the time.
    streaming: float | None = None

    def correct(self, interval: tuple[float, float]) -> tuple[float, float]:
        """Return the interval that the baseline's machine would have given."""
        factors = [1.0, *(factor for _, factor in self.doubts)]
        return interval[0] / self.known / max(factors), interval[1] / self.known / min(factors)


def allowance(before: Latency, now: Latency) -> Allowance:
    """Estimate the machine's effect from the clocks and the control workloads.

    A kernel takes the same number of cycles on every GPU, but the GPUs' clocks differ. The
    control matmul draws as much power as any, so its clock bounds the difference. The
    function's own clock says how much of that applies: a copy, for one, is not affected.
    """
    if before.control is None or now.control is None:
        return Allowance()
    then, control = before.control, now.control
    gpu = _clock_slowdown(then.matmul_mhz, control.matmul_mhz) or control.matmul_us / then.matmul_us
    own = _clock_slowdown(before.clock_mhz, now.clock_mhz)
    doubts = {"the control copy": _unless_noise(control.copy_us / then.copy_us, _COPY_NOISE)}
    if includes_host(now.method):
        host_share = 1 - min(1.0, sum(before.kernels_us.values()) / before.median_us)
        host = _unless_noise(control.host_us / then.host_us, _HOST_NOISE)
        doubts["the host"] = 1 + (host - 1) * host_share

    # Other kernels draw other power, so their clock says little about the GPU.
    same_kernels = own is not None and _run_the_same_kernels(before, now)
    slack = _CLOCK_DRIFT if same_kernels else 1.0
    low = max(min(1.0, gpu) / slack, 1 / GPU_SPREAD)
    high = min(max(1.0, gpu) * slack, GPU_SPREAD)
    known = min(max(own or 1.0, low), high)
    if own is not None and same_kernels:
        doubts["the GPU's clock"] = own / known
    elif own is None or not low <= gpu <= high:
        doubts["the control matmul"] = gpu / known
    notable = tuple((why, factor) for why, factor in doubts.items() if factor != 1)
    return Allowance(known, notable, _streaming_slowdown(before, now, then.gpu == control.gpu))


def _run_the_same_kernels(before: Latency, now: Latency) -> bool:
    """Return whether both spend nearly all of their time in kernels that both have."""
    shared = before.kernels_us.keys() & now.kernels_us.keys()
    return all(
        sum(times[name] for name in shared) >= _LEAST_COMMON_SHARE * sum(times.values())
        for times in (before.kernels_us, now.kernels_us)
    )


def _streaming_slowdown(before: Latency, now: Latency, same_gpu: bool) -> float | None:
    """Blame the GPU, within limits, if the same library kernels ran on the same sizes."""
    was, part = before.streaming, now.streaming
    if not (was and part and was.calls == part.calls and was.time_us and part.time_us):
        return None
    limit = _CLOCK_DRIFT if same_gpu else _STREAMING_SPREAD
    return min(max(part.time_us / was.time_us, 1 / limit), limit)


def _clock_slowdown(then_mhz: float | None, now_mhz: float | None) -> float | None:
    return then_mhz / now_mhz if then_mhz and now_mhz else None


def _unless_noise(factor: float, noise: float) -> float:
    return 1.0 if 1 / noise <= factor <= noise else factor
