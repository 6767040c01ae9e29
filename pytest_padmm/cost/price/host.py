"""The host's time for each event of a step: its units of work, each at a measured rate."""

from collections.abc import Mapping, Sequence

from ..counts import CountedKernel
from ..order import Event
from .estimate import class_of
from .rates import Rates

FURTHER_LAUNCH = "further launch"
_LAUNCHES = {
    "fused": "generated kernel",
    "matmul": "matmul",
    "attention": "attention or convolution",
    "convolution": "attention or convolution",
    "aten": "other kernel",
    "opaque": "other kernel",
    "collective": "other kernel",
}


def work_of(event: Event, kernels: Sequence[CountedKernel]) -> dict[str, float]:
    """Return the units of work that an event gives the host, by the name of their rate."""
    match event.kind:
        case "launch":
            kernel = kernels[event.number]
            if kernel.phase == "backward":  # on autograd's thread, where a launch takes longer
                return {_launch_rate(kernel): 1, "backward launch": 1}
            return {_launch_rate(kernel): 1}
        case "replayed":
            return {"replayed kernel": 1}
        case "graph" | "training_graph":
            name = event.kind.replace("_", " ")
            return {name: 1, f"{name} argument": event.number}
        case "replay" | "managed_replay" | "view" | "autograd":
            return {event.kind.replace("_", " "): 1}
        case "tensors":
            return {"foreach tensor": event.number}
        case "host_op":
            return {"CPU op": 1, "CPU megabyte": event.number / 1e6}
        case "record" | "finish" | "wait":
            return {"CUDA event": 1}
        case "sync" | "sync_event" | "sync_device":
            return {"sync": 1}
    return {}


def _launch_rate(kernel: CountedKernel) -> str:
    if "eager" not in kernel.traits:
        return _LAUNCHES[kernel.kind]
    is_cudnn = kernel.kind in ("attention", "convolution")
    return "eager attention or convolution" if is_cudnn else "eager kernel"


def host_us(event: Event, kernels: Sequence[CountedKernel], rates: Mapping[str, float]) -> float:
    return sum(rates[name] * units for name, units in work_of(event, kernels).items())


def further_launches_us(kernel: CountedKernel, rates: Rates) -> float:
    """Return the time to launch the kernels after an op's first, as a sort has many."""
    launches = rates.rooflines[class_of(kernel, rates)].launches * time_steps(kernel)
    return (launches - 1) * rates.host[FURTHER_LAUNCH]


def time_steps(kernel: CountedKernel) -> int:
    """Return the steps of a recurrent layer, which each launch kernels. Other ops have one."""
    return kernel.arithmetic.get("time step", 1)
