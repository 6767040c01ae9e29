"""Make a tensor report that it is on the GPU, to a model's code and to Dynamo."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule, Node
from torch.overrides import TorchFunctionMode

from .._torch import distributed, eager, private, simulating
from ..source_lines import is_user_module
from .memory import Memory
from .ops import Ops
from .properties import CUDA

_META = torch.device("meta")
_TOLD_MODULES = (
    "torch.optim.",
    "torch.distributed.",
    simulating.JAGGED_ATTENTION,
    "torch.nn.parallel.",
    "torch.nn.modules.batchnorm",
    "torch.utils.tensorboard.",
)
# A format has no number for a meta tensor, and the other asks a tensor for the default device.
_TOLD_FUNCTIONS = ("__format__", "_get_device_with_index")
_ON_THE_GPU = {"device": CUDA, "is_cuda": True, "is_cpu": False, "is_meta": False}


def shown_to_python(ops: Ops, to_users: bool) -> private.Patch:
    """Patch the attributes that tell a tensor's device, for code that runs between graphs.

    Torch itself gets the truth, or it would call the driver. If an attribute is added, a branch on
    it is taken as on the CPU.
    """

    def attribute(name: str) -> property:
        truth = getattr(torch.Tensor, name).__get__

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def get(tensor: torch.Tensor) -> Any:
            if ops.is_computing or eager.is_fake(tensor):
                return truth(tensor)
            if not _is_told(simulating.calling_frame(), to_users):
                return truth(tensor)
            with ops.computing():
                local = distributed.local_tensor(tensor)
                is_on_gpu = not eager.is_fake(local) and ops.memory.is_on_gpu(local)
            return _ON_THE_GPU[name] if is_on_gpu else truth(tensor)

        return property(get)

    return private.together(
        *(mock.patch.object(torch.Tensor, name, attribute(name)) for name in _ON_THE_GPU)
    )


def _is_told(frame: FrameType, to_users: bool) -> bool:
    module = str(frame.f_globals.get("__name__"))
    # Dynamo has an optimizer make its state for real, in the midst of tracing.
    if frame.f_code.co_name in simulating.MAKE_OPTIMIZER_STATE and not is_user_module(module):
        return False
    if frame.f_code.co_name in distributed.MAKE_WRAPPER:
        return False
    is_told = module.startswith(_TOLD_MODULES) or frame.f_code.co_name in _TOLD_FUNCTIONS
    is_models = is_user_module(module) or is_told
    return (to_users and is_models) or module == simulating.TRACES_OPTIMIZERS


def shown_to_distributed() -> private.Patch:
    """Have `torch.distributed` take the GPU by default, as for the mesh of a bare `fully_shard`."""

    def accelerator(real: Callable[..., torch.device], *args: Any, **kwargs: Any) -> torch.device:
        asker = str(sys._getframe(2).f_globals.get("__name__"))
        return (
            torch.device("cuda")
            if asker.startswith("torch.distributed.")
            else real(*args, **kwargs)
        )

    return distributed.ACCELERATOR.wrap(accelerator)


def shown_to_tracing(memory: Memory) -> private.Patch:
    """Patch how fake tensors are made from real ones and by ops, so that they are CUDA's.

    Tracing then follows CUDA's rules by itself. If torch makes them by another route, they stay on
    the CPU, and the compile fails where the two devices meet.
    """

    running: list[Any] = []  # the op that is traced, and those that it calls

    def describe(real: Callable[..., Any], describer: Any, tensor: Any, **options: Any) -> Any:
        found = real(describer, tensor, **options)
        on_gpu = not eager.is_fake(tensor) and memory.is_on_gpu(tensor)
        return dataclasses.replace(found, device=CUDA) if on_gpu else found

    def dispatch(
        real: Callable[..., Any], mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not memory.has_meta and hasattr(op, "overloadpacket"):
            args, kwargs = tuple(map(on_gpu, args)), {k: on_gpu(x) for k, x in kwargs.items()}
            if simulating.is_factory(op) and not simulating.named(op, args, kwargs).get("device"):
                kwargs["device"] = CUDA
        elif not running and kwargs.get("device") == _META:  # a meta kernel does mean meta
            kwargs = {**kwargs, "device": CUDA}
        running.append(op)
        try:
            with _without_constants(args if kwargs.get("device") else ()):
                return real(mode, op, types, args, kwargs)
        finally:
            running.pop()

    def run_node(
        real: Callable[..., Any], tracer: Any, node: Node, args: Any, kwargs: Any, *rest: Any
    ) -> Any:
        """Put the GPU in Dynamo's graph wherever the model's code names the meta device."""
        if memory.has_meta:
            node.args, node.kwargs = _relabelled(node, node.args, node.kwargs, "meta")
            args, kwargs = _relabelled(node, args, kwargs, "meta")
        return real(tracer, node, args, kwargs, *rest)

    return private.together(
        simulating.DESCRIBE_TENSOR.wrap(describe),
        simulating.FAKE_DISPATCH.wrap(dispatch),
        simulating.RUN_NODE.wrap(run_node),
    )


def on_gpu(value: Any, stand_in: str = "cpu") -> Any:
    """Replace an argument that names the stand-in device by the GPU."""
    return CUDA if isinstance(value, torch.device) and value.type == stand_in else value


def relabel(gm: GraphModule, stand_in: str) -> None:
    """Replace the stand-in device by the GPU in every node of a graph."""
    for module in gm.modules():
        if isinstance(module, GraphModule):
            for node in module.graph.nodes:
                node.args, node.kwargs = _relabelled(node, node.args, node.kwargs, stand_in)
            module.recompile()


def _relabelled(node: Node, args: Any, kwargs: Any, stand_in: str) -> tuple[Any, Any]:
    def moved(value: Any, may_be_a_name: bool) -> Any:
        is_named = may_be_a_name and isinstance(value, str) and value == stand_in
        return CUDA if is_named else on_gpu(value, stand_in)

    args = tuple(moved(each, node.target == "to") for each in args)
    return args, {key: moved(each, key == "device") for key, each in kwargs.items()}


class MadeOn(TorchFunctionMode):
    """A mode that replaces every device argument by one device."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def moved(value: Any) -> Any:
            return self._device if isinstance(value, torch.device) else value

        return func(*map(moved, args), **{k: moved(x) for k, x in (kwargs or {}).items()})


@contextlib.contextmanager
def _without_constants(args: Any) -> Iterator[None]:
    """Hide the known values of fake tensors, or torch would compute them on a real GPU."""
    known = [(t, t.constant) for t in eager.tensors(args) if eager.is_fake(t)]  # type: ignore[attr-defined]
    for tensor, _ in known:
        tensor.constant = None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        for tensor, constant in known:
            tensor.constant = constant  # type: ignore[attr-defined]
