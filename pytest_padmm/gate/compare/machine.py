"""How much of a change in latency the machine explains, and not the code."""

from dataclasses import dataclass

from ...timing.methods import includes_host
from ..schema.baselines import Latency

# Healthy GPUs of one model differ by less than this under load. It caps any correction.
GPU_SPREAD = 1.06
_STREAMING_SPREAD = 1.08  # the same, for a matmul that `timing.streaming` finds
# The clock under one kernel wanders by this much on one GPU, whatever the control shows.
_WANDER = 1.02
_SHARED_TIME = 0.9
# Smaller changes of the controls are their own noise.
_COPY_NOISE, _HOST_NOISE = 1.05, 1.03


@dataclass(frozen=True)
class Allowance:
    """Factors on time: above 1, the machine is slower now."""

    known: float = 1.0  # what it did to this function
    doubts: tuple[tuple[str, float], ...] = ()  # what else it may have done, and why
    # What it did to the matmuls that stream a matrix, where both sides ran the same ones.
    # The other two then hold for the rest of the time.
    streaming: float | None = None

    def applied(self, interval: tuple[float, float]) -> tuple[float, float]:
        """A ratio's interval as the baseline's machine would have given it."""
        factors = [1.0, *(factor for _, factor in self.doubts)]
        return interval[0] / self.known / max(factors), interval[1] / self.known / min(factors)


def allowance(before: Latency, now: Latency) -> Allowance:
    """A kernel takes the same number of cycles on every GPU, but the GPUs' clocks differ.

    The control matmul draws as much power as any, so its clock bounds the difference. The
    function's own clock says how much of that applies: a copy, for one, is not affected.
    """
    if before.control is None or now.control is None:
        return Allowance()
    then, control = before.control, now.control
    gpu = _slowing(then.matmul_mhz, control.matmul_mhz) or control.matmul_us / then.matmul_us
    own = _slowing(before.clock_mhz, now.clock_mhz)
    doubts = {"the control copy": _past(control.copy_us / then.copy_us, _COPY_NOISE)}
    if includes_host(now.method):
        host_share = 1 - min(1.0, sum(before.kernels_us.values()) / before.median_us)
        host = _past(control.host_us / then.host_us, _HOST_NOISE)
        doubts["the host"] = 1 + (host - 1) * host_share

    # Other kernels draw other power, so their clock says little about the GPU.
    alike = own is not None and _are_alike(before, now)
    slack = _WANDER if alike else 1.0
    low = max(min(1.0, gpu) / slack, 1 / GPU_SPREAD)
    high = min(max(1.0, gpu) * slack, GPU_SPREAD)
    known = min(max(own or 1.0, low), high)
    if own is not None and alike:
        doubts["the GPU's clock"] = own / known
    elif own is None or not low <= gpu <= high:
        doubts["the control matmul"] = gpu / known
    notable = tuple((why, factor) for why, factor in doubts.items() if factor != 1)
    return Allowance(known, notable, _streaming(before, now, same_gpu=then.gpu == control.gpu))


def _are_alike(before: Latency, now: Latency) -> bool:
    """Whether both spend nearly all of their time in kernels that both have."""
    shared = before.kernels_us.keys() & now.kernels_us.keys()
    return all(
        sum(times[name] for name in shared) >= _SHARED_TIME * sum(times.values())
        for times in (before.kernels_us, now.kernels_us)
    )


def _streaming(before: Latency, now: Latency, same_gpu: bool) -> float | None:
    """The same library kernel on the same sizes is the same code, so it is the GPU that differs."""
    was, part = before.streaming, now.streaming
    if not (was and part and was.calls == part.calls and was.time_us and part.time_us):
        return None
    limit = _WANDER if same_gpu else _STREAMING_SPREAD
    return min(max(part.time_us / was.time_us, 1 / limit), limit)


def _slowing(then_mhz: float | None, now_mhz: float | None) -> float | None:
    return then_mhz / now_mhz if then_mhz and now_mhz else None


def _past(factor: float, noise: float) -> float:
    return 1.0 if 1 / noise <= factor <= noise else factor
