"""The host's time for each event of a step: its units of work, each at a measured rate."""

from collections.abc import Mapping, Sequence

from ..counts import CountedKernel
from ..order import Event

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
            if "eager" in kernel.traits:
                return {f"eager {_LAUNCHES[kernel.kind]}": 1}
            return {_LAUNCHES[kernel.kind]: 1}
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


def host_us(event: Event, kernels: Sequence[CountedKernel], rates: Mapping[str, float]) -> float:
    return sum(rates[name] * units for name, units in work_of(event, kernels).items())
