"""Inductor's scheduled graph, Dynamo's graph breaks, and the ops that run between graphs."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from . import distributed, simulating
from .private import Private, members

IR = members(
    "torch._inductor.ir:",
    *("MultiOutput", "NonOwningLayout", "DeviceCopy", "DynamicScalar", "UserDefinedTritonKernel"),
    *("WhileLoop", "Layout", "ComputedBuffer"),
)
_BRANCHES = (
    Private("torch._inductor.ir:Conditional", before=(2, 13)),
    Private("torch._inductor.ir:Switch", since=(2, 14)),
)
MIXED_REDUCTIONS = Private("torch._inductor.scheduler:FusedMixOrderReductions")
MEMORY_DEP = Private("torch._inductor.dependencies:MemoryDep")
_INDEX_OPS = members("torch.utils._sympy.functions:", "FloorDiv", "ModularIndexing", "Min", "Max")
REUSE_BUFFER = Private("torch._inductor.codegen.wrapper:PythonWrapperCodegen.make_buffer_reuse")
LOG_GRAPH_BREAK = Private(
    "torch._dynamo.symbolic_convert:InstructionTranslatorBase.log_graph_break"
)
COMPILE_CONTEXT = Private("torch._guards:CompileContext.try_get")
METRICS = Private("torch._dynamo.utils:get_metrics_context")
TENSOR_TEXT = Private("torch._tensor_str:_str")
AUTOGRAD_NODE = Private("torch._C:_current_autograd_node")
NEXT_SEQUENCE_NUMBER = Private("torch._C._autograd:_get_sequence_nr")
_IS_DISPATCHED = Private("torch._C:_dispatch_has_kernel")
_MODES = members(
    "torch.utils._python_dispatch:",
    *("_get_current_dispatch_mode_stack", "_pop_mode", "_push_mode"),
)
# These are reached through an instance.
members("torch.utils._python_dispatch:TorchDispatchMode.", "ignore_compile_internals")
members("torch._inductor.scheduler:BaseSchedulerNode.", "get_nodes", "is_extern", "is_template")
members("torch._inductor.scheduler:SchedulerNode.", "get_ranges", "is_reduction")
members("torch._inductor.ir:IRNode.", "get_layout", "get_device", "get_reduction_type")
Private("torch._inductor.ir:ExternKernel.get_subgraphs", since=(2, 14))

# The attribute of a lowered graph that holds the function which runs it.
GRAPH_CALL = "current_callable"

Observer = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], None]


def observer(observe: Observer) -> Any:
    """Return a dispatch mode that reports each op after it ran, and lets Dynamo compile."""

    def run(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        observe(op, args, kwargs, result)
        return result

    return intercept_kernels(run)


def intercept_kernels(handler: Callable[[Any, Any, dict[str, Any]], Any]) -> Any:
    """Return a dispatch mode whose handler sees the parts of a composite op, and not the op."""

    def run(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if _is_composite(op) and (key := _composite_key(op, args)):
            with mode:  # inference mode skips autograd's step, at which such an op is taken apart
                return op._op_dk(key, *args, **kwargs)
        return handler(op, args, kwargs)

    mode = simulating.intercept_outside_graphs(run)
    return mode


@functools.cache
def _is_composite(op: Any) -> bool:
    """Return whether CUDA has no kernel for an op, but runs other ops in its place."""
    if not _IS_DISPATCHED.get()(op.name()):  # as the queries of a size are not
        return False
    has_kernel = functools.partial(distributed.HAS_KERNEL.get(), op.name())
    has_own = has_kernel("CUDA") or has_kernel("CompositeExplicitAutograd")
    return has_kernel("CompositeImplicitAutograd") and not has_own


def _composite_key(op: Any, args: Any) -> Any:
    """Return the dispatch key at which to take an op apart. None for a tensor's subclass."""
    first, keys = args[0] if args else None, distributed.DISPATCH_KEY.get()
    if not isinstance(first, torch.Tensor):
        return keys.CompositeImplicitAutograd
    if type(first) not in (torch.Tensor, torch.nn.Parameter) or first.is_nested:
        return None
    is_replaced = first.is_meta and distributed.HAS_KERNEL.get()(op.name(), "AutogradMeta")
    return keys.AutogradMeta if is_replaced else keys.CompositeImplicitAutograd


def is_active(mode: Any) -> bool:
    return mode in _MODES["_get_current_dispatch_mode_stack"].get()()


@contextlib.contextmanager
def without(mode: Any) -> Iterator[None]:
    """Take one dispatch mode off the stack for a block, wherever it is in it."""
    stack = _MODES["_get_current_dispatch_mode_stack"].get()()
    if mode not in stack:
        yield
        return
    pop, push = _MODES["_pop_mode"].get(), _MODES["_push_mode"].get()
    above = stack[stack.index(mode) + 1 :]

    def swap(count: int, modes: list[Any]) -> None:
        for _ in range(count):
            pop()
        for each in modes:
            push(each)

    swap(len(above) + 1, above)
    try:
        yield
    finally:
        swap(len(above), [mode, *above])


def loop_graphs(node: Any) -> list[Any]:
    """Return the FX graphs that a pointwise op or a reduction runs for each element."""
    return [block.graph for block in (node._body.root_block, *node._body.subblocks.values())]


def loop_indices(node: Any) -> Mapping[str, Any]:
    """Return the index expressions that a node's loop graphs refer to by name."""
    indices: Mapping[str, Any] = node._body.indexing_exprs
    return indices


def index_operations(node: Any) -> int:
    """Count the distinct divisions, remainders and clamps in a node's index expressions."""
    parts = {part for each in loop_indices(node).values() for part in each.atoms(object)}
    # By name, since SymPy has a Min and a Max of its own.
    return sum(type(part).__name__ in _INDEX_OPS for part in parts)


def sequence_number(autograd_node: Any) -> int:
    return int(autograd_node._sequence_nr())


def recompile_reason() -> str:
    """Return the guard that failed. Call it while Dynamo recompiles a frame."""
    return str(METRICS.get()()._metrics.get("recompile_reason") or "")


def is_control_flow(node: object) -> bool:
    kinds = (each.get() for each in (*_BRANCHES, IR["WhileLoop"]) if each.exists)
    return isinstance(node, tuple(kinds))
