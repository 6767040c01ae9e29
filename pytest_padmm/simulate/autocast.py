"""Give the simulated GPU CUDA's autocast, under both the names "cuda" and "cpu"."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

from .._torch import eager, private, simulating
from ..rules.gpus import Gpu
from . import properties
from .memory import Memory

_OTHER = {"cpu": "cuda", "cuda": "cpu"}
_KEY = "AutocastCPU"
_result_dtypes: dict[Hashable, torch.dtype] = {}


@contextlib.contextmanager
def joined(gpu: Gpu, entered: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Patch `torch.autocast` to find a GPU, and to set both devices whichever it is given.

    If torch switches autocast by another route, it reaches only the device that it names.
    """

    def switch(real: Callable[..., Any], context: Any, *args: Any) -> Any:
        result = real(context, *args)
        if context.device in _OTHER:
            follow(context.device)
        return result

    def follow(leader: str) -> None:
        _set(_OTHER[leader], *_get(leader))
        if torch.is_autocast_enabled(leader):
            entered()

    before = {device: _get(device) for device in _OTHER}
    try:
        follow("cpu" if torch.is_autocast_enabled("cpu") else "cuda")
        patches = (
            simulating.AUTOCAST[n].wrap_uncompiled(switch) for n in ("__enter__", "__exit__")
        )
        with private.together(made_as_on(gpu), *patches):
            yield
    finally:
        for device, state in before.items():
            _set(device, *state)


def made_as_on(gpu: Gpu) -> private.Patch:
    """Patch `torch.autocast` and `GradScaler`, which disable themselves when made with no GPU."""

    def start(real: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        with contextlib.nullcontext() if properties.has_real_gpu() else properties.answering(gpu):
            real(*args, **kwargs)

    makers = (simulating.AUTOCAST["__init__"], simulating.MAKE_GRAD_SCALER)
    return private.together(*(each.wrap_uncompiled(start) for each in makers))


def _get(device: str) -> tuple[bool, torch.dtype]:
    return torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)


def _set(device: str, enabled: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled(device, enabled)
    torch.set_autocast_dtype(device, dtype)


@contextlib.contextmanager
def between_graphs(gpu: Gpu, memory: Memory) -> Iterator[None]:
    """Apply CUDA's autocast rules to eager ops, whose tensors are not really CUDA's.

    The CPU's autocast kernels are replaced once autocast is on. Each casts its operands to the
    dtype that the op's result has on fake CUDA tensors, so torch's lists of ops are not repeated.
    """
    with contextlib.ExitStack() as stack:

        @functools.cache
        def install() -> None:
            on_cuda = simulating.ops_with_kernel("AutocastCUDA")
            kernels: dict[str, Callable[..., Any]] = dict.fromkeys(
                simulating.ops_with_kernel(_KEY), torch.library.fallthrough_kernel
            )
            kernels |= {name: functools.partial(_cast_and_call, memory, name) for name in on_cuda}
            stack.enter_context(simulating.kernels(_KEY, kernels))

        # A meta tensor has no autocast key of its own.
        every_op = simulating.including(_KEY) if memory.has_meta else contextlib.nullcontext()
        with every_op, joined(gpu, install):
            yield


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _cast_and_call(memory: Memory, name: str, /, *args: Any, **kwargs: Any) -> Any:
    op = _op(name)

    def is_cast(t: torch.Tensor) -> bool:
        narrow = t.is_floating_point() and t.dtype != torch.float64
        return narrow and not eager.is_fake(t) and memory.is_on_gpu(t)

    with simulating.excluding(_KEY):
        if any(map(is_cast, eager.tensors((args, kwargs)))):
            key = (op, *_get("cuda"), *map(_kind, (*args, *kwargs.values())))
            if key not in _result_dtypes:
                _result_dtypes[key] = _dtype_on_cuda(op, args, kwargs)
            dtype = _result_dtypes[key]
            if dtype.is_floating_point:
                cast = eager.map_tensors(lambda t: t.to(dtype) if is_cast(t) else t, (args, kwargs))
                args, kwargs = cast
        return op(*args, **kwargs)


def _kind(argument: object) -> Hashable:
    """Return all of an argument that may decide the dtype of a result."""
    if isinstance(argument, torch.dtype):
        return argument
    return type(argument), *((each.dtype, each.ndim == 0) for each in eager.tensors(argument))


@functools.cache
def _op(name: str) -> Any:
    space, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space), packet), overload or "default")


def _dtype_on_cuda(op: Any, args: Any, kwargs: dict[str, Any]) -> torch.dtype:
    def twin(t: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=properties.CUDA)

    with (
        simulating.NO_DISPATCH_MODES.get()(),
        simulating.NO_FUNCTION_MODES.get()(),
        simulating.FAKE_MODE.get()(),
    ):
        args, kwargs = eager.map_tensors(twin, (args, kwargs))
        try:
            return next(iter(eager.tensors(op(*args, **kwargs)))).dtype
        except simulating.SIZE_NEEDS_VALUES.get():
            return torch.float32  # as torchvision's nms has it
