"""Fake tensors, the dispatcher and autograd's nodes, with which a GPU is simulated."""

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any
from unittest import mock

import torch

from . import distributed
from .private import Patch, Private, members

_FAKES = "torch._subclasses.fake_tensor:"
FAKE_MODE = Private(_FAKES + "FakeTensorMode")
RUN_NODE = Private("torch._dynamo.utils:run_node")
SIZE_NEEDS_VALUES = Private(_FAKES + "DynamicOutputShapeException")
FAKE_DISPATCH = Private(_FAKES + "FakeTensorMode.dispatch")
DESCRIBE_TENSOR = Private("torch._subclasses.meta_utils:MetaTensorDescriber.describe_tensor")
DETACH_FAKE = Private("torch.fx.experimental.proxy_tensor:fast_detach")
PROXY_CONSTANTS = Private("torch.fx.experimental.proxy_tensor:CONSTANT_NUMEL_LIMIT")
CONV_BACKEND = Private("torch._C:_select_conv_backend")
CUDNN_CONV = Private("torch._C:_ConvBackend.Cudnn")
STUB_DEVICE_GUARD = Private("torch._C:_ensureCUDADeviceGuardSet")
_LIFTS_ON_CPU = Private("torch._C:_only_lift_cpu_tensors")
_SET_LIFTS_ON_CPU = Private("torch._C:_set_only_lift_cpu_tensors")

TENSOR_HOOK = Private("torch:Tensor.register_hook")
RUN_BACKWARD = Private("torch.autograd:_engine_run_backward")
ENGINE = Private("torch.autograd.variable:Variable._execution_engine")
BACKWARD_ID = Private("torch._C:_current_graph_task_id")
members("torch.autograd.graph:Node.", "_input_metadata", "_sequence_nr")

CAN_USE_ATTENTION = {
    "flash": Private("torch._C:_can_use_flash_attention"),
    "efficient": Private("torch._C:_can_use_mem_efficient_attention"),
    "cudnn": Private("torch._C:_can_use_cudnn_attention"),
}
GET_ATTENTION_ORDER = Private("torch._C:_get_sdp_priority_order")
SET_ATTENTION_ORDER = Private("torch._C:_set_sdp_priority_order")
MATH_ATTENTION = Private("torch:ops.aten._scaled_dot_product_attention_math.default")
FUSED_ATTENTION, FUSED_ATTENTION_BACKWARD = (
    {
        name: Private(f"torch:ops.aten._scaled_dot_product_{name}_attention{suffix}.default")
        for name in ("cudnn", "flash", "efficient")
    }
    for suffix in ("", "_backward")
)

AUTOCAST = members("torch.amp.autocast_mode:autocast.", "__init__", "__enter__", "__exit__")
MAKE_GRAD_SCALER = Private("torch.amp.grad_scaler:GradScaler.__init__")
NO_AUTOCAST = Private("torch._C:_DisableAutocast")
NO_DISPATCH_MODES = Private("torch.utils._python_dispatch:_disable_current_modes")
NO_FUNCTION_MODES = Private("torch._C:DisableTorchFunction")
_DISPATCH_MODE = Private("torch.utils._python_dispatch:TorchDispatchMode")
_DISPATCHER = members(
    "torch._C:",
    *("DispatchKey", "DispatchKeySet", "_IncludeDispatchKeyGuard", "_ExcludeDispatchKeyGuard"),
    *("_SetExcludeDispatchKeyGuard", "_dispatch_get_registrations_for_dispatch_key"),
)
_LIBRARY = Private("torch.library:_scoped_library")
HIGHER_ORDER_OP = Private("torch._ops:HigherOrderOperator")
members("torch:ops.aten.add_.Tensor.", "_schema.arguments", "_schema.returns")

# The key, in a node's `meta`, of the symbols that stand for its sizes which depend on values.
NEW_SYMBOLS = "unbacked_bindings"
LOWER_CONSTANT = Private("torch._inductor.graph:GraphLowering.get_attr")
LOWER_BY_PATTERN = Private("torch._inductor.pattern_matcher:LoweringPatternEntry.apply")
TO_DEVICE = Private("torch._inductor.lowering:to_device")
FALLBACK_KERNEL = Private("torch._inductor.ir:FallbackKernel")

JIT_FUNCTION = members("triton.runtime.jit:JITFunction.", "run", "__call__")
INTERPRETED_FUNCTION = Private("triton.runtime.interpreter:InterpretedFunction")
members("triton.runtime.interpreter:InterpretedFunction.", "rewrite")
SWAP_BUILTINS = Private("triton.runtime.interpreter:_patch_lang")

# It asks a real parameter for its device.
ASSERTIONS = members("torch:", "_assert", "_check", "_check_tensor_all")
MAKE_OPTIMIZER_STATE = ("_init_group", "move_step_if_cpu")
Private("torch.optim:Adam._init_group")
Private("torch._dynamo.variables.optimizer:OptimizerVariable.move_step_if_cpu")
JAGGED_ATTENTION = "torch.nested._internal.sdpa"
JIT_TRACER = "torch.jit._trace"
TRACES_STREAMS = str(Private("torch._dynamo.variables.streams:"))
TRACES_OPTIMIZERS = "torch._dynamo.variables.optimizer"
_DISABLING = "torch._dynamo.eval_frame"


def calling_frame() -> FrameType:
    """Return the frame that called the caller, which is under `torch.compiler.disable`."""
    frame = sys._getframe(2)
    while frame.f_globals.get("__name__") == _DISABLING and frame.f_back:
        frame = frame.f_back
    return frame


@contextlib.contextmanager
def lists_made_on_cpu() -> Iterator[None]:
    """Have `torch.tensor` fill a CPU tensor and then move it, by an op that a mode sees."""
    before = _LIFTS_ON_CPU.get()()
    _SET_LIFTS_ON_CPU.get()(True)
    try:
        yield
    finally:
        _SET_LIFTS_ON_CPU.get()(before)


def subclasses_made_under_modes() -> Patch:
    """Let `MyTensor(data)` work, which torch refuses while a dispatch mode is active."""
    real = torch.Tensor.__new__

    def new(kind: type[torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
        if kind is torch.Tensor:
            return real(kind, *args, **kwargs)
        return real(torch.Tensor, *args, **kwargs).as_subclass(kind)

    return mock.patch.object(torch.Tensor, "__new__", staticmethod(new))


def intercept_outside_graphs(handler: Callable[[Any, Any, dict[str, Any]], Any]) -> Patch:
    """Send each op to `handler(op, args, kwargs)`. Dynamo still compiles, and unseen."""
    mode: Patch = _mode_class()(handler)
    return mode


@functools.cache
def _mode_class() -> Any:
    class Mode(_DISPATCH_MODE.get()):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __init__(self, handler: Callable[..., Any]) -> None:
            super().__init__()
            self.handler = handler

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if not hasattr(op, "overloadpacket") or distributed.is_faking():
                return op(*args, **(kwargs or {}))
            if any(map(distributed.is_wrapper_type, types)):
                return NotImplemented  # the wrapper runs next, and its own ops come back here
            if distributed.is_composite(op):
                with self:
                    return distributed.call_composite(op, args, kwargs or {})
            return self.handler(op, args, kwargs or {})

    return Mode


def named(op: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return all of an op's arguments by name, with defaults for those not given."""
    defaults = {each.name: each.default_value for each in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


@functools.cache
def written_arguments(op: Any) -> tuple[str, ...]:
    arguments = op._schema.arguments
    return tuple(each.name for each in arguments if each.alias_info and each.alias_info.is_write)


@functools.cache
def is_factory(op: Any) -> bool:
    """Return whether the op makes a tensor without taking one."""
    types = {each.name: str(each.type) for each in op._schema.arguments}
    return "device" in types and not any("Tensor" in kind for kind in types.values())


def ops_with_kernel(key: str) -> set[str]:
    """Return the ops that have a kernel for a dispatch key, as `aten::sum.dim_IntList`."""
    return set(_DISPATCHER["_dispatch_get_registrations_for_dispatch_key"].get()(key))


def including(key: str) -> Patch:
    """Send every op through this dispatch key, whatever its tensors are."""
    guard: Patch = _DISPATCHER["_IncludeDispatchKeyGuard"].get()(_key(key))
    return guard


def excluding(key: str) -> Patch:
    guard: Patch = _DISPATCHER["_ExcludeDispatchKeyGuard"].get()(keys(key))
    return guard


def keys(key: str) -> Any:
    return _DISPATCHER["DispatchKeySet"].get()(_key(key))


def _key(key: str) -> Any:
    return getattr(_DISPATCHER["DispatchKey"].get(), key)


@contextlib.contextmanager
def kernels(key: str, by_name: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Replace the kernels of some ops at a dispatch key, for a block."""
    with contextlib.ExitStack() as stack:
        spaces = {name.partition("::")[0] for name in by_name}
        libraries = {each: stack.enter_context(_LIBRARY.get()(each, "IMPL")) for each in spaces}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            for name, kernel in by_name.items():
                libraries[name.partition("::")[0]].impl(name, kernel, key, allow_override=True)
        yield


def order(node: Any) -> int:
    """An autograd node's place among those that the forward pass made."""
    return int(node._sequence_nr())


def expected_gradients(node: Any) -> list[Any]:
    """Return the `.shape` and `.dtype` of each gradient that a node takes."""
    return list(node._input_metadata)


@contextlib.contextmanager
def differentiating() -> Iterator[None]:
    """Switch autograd back on inside a dispatch mode's handler."""
    with contextlib.ExitStack() as stack:
        for key in ("AutogradFunctionality", "ADInplaceOrView"):
            stack.enter_context(_DISPATCHER["_SetExcludeDispatchKeyGuard"].get()(_key(key), False))
        with torch.enable_grad():
            yield


def size_hint(size: Any) -> int:
    """Return a size, or the example value of a symbolic one, with no guard. 0 if it has none."""
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else int(size)
