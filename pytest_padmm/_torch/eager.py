"""See the ops and the profiler of an eager call, and walk nested arguments."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from . import ops
from .private import Patch, Private, members, together

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
_DISPATCH_MODE = Private("torch.utils._python_dispatch:TorchDispatchMode")
_DECOMPOSITIONS = Private("torch._decomp:decomposition_table")
_PROFILING = Private("torch.autograd.profiler:_is_profiler_enabled")
members(
    "torch.utils._pytree:",
    *("keystr", "tree_leaves", "tree_leaves_with_path", "tree_map", "tree_map_only"),
)
_FUNCTION_MODES = members(
    "torch.overrides:", "_get_current_function_mode_stack", "_pop_mode", "_push_mode"
)
_FAKE_TENSOR = Private("torch._subclasses.fake_tensor:FakeTensor")
members("torch:ops.aten.add.Tensor.", "_schema.is_mutable", "_schema.arguments", "overloadpacket")
_CHECKPOINT = "torch.utils.checkpoint:"
_REENTRANT_CHECKPOINT = Private(f"{_CHECKPOINT}CheckpointFunction.apply")
_CHECKPOINT_STEPS = (
    Private(f"{_CHECKPOINT}_checkpoint_without_reentrant_generator"),
    Private(f"{_CHECKPOINT}_checkpoint_without_reentrant_generator_impl", since=(2, 14)),
)
_COND = Private("torch._higher_order_ops.cond:CondOp.__call__")
_WHILE_LOOP = Private("torch._higher_order_ops.while_loop:WhileLoopOp.__call__")
IS_TRANSFORMED = Private("torch._C._functorch:is_functorch_wrapped_tensor")  # by torch.func
NO_TRANSFORMS = Private("torch._functorch.pyfunctorch:temporarily_clear_interpreter_stack")
_pytree = Private("torch.utils._pytree:").get()
_SCALARS = {int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout}


def intercept(handler: Handler, opaque: Callable[[Any], Any] = lambda result: result) -> Patch:
    """Send each op, backward ones too, to `handler(op, args, kwargs)`, which must run it.

    An op that holds others, such as flex attention, hides them. Its result goes through `opaque`.
    """

    class Mode(_DISPATCH_MODE.get()):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __torch_dispatch__(
            self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
        ) -> Any:
            if not hasattr(op, "overloadpacket"):
                return opaque(op(*args, **(kwargs or {})))
            return handler(op, args, kwargs or {})

    return Mode()


def op_name(op: Any) -> str:
    """The op's name, the same for its overloads and its in-place form."""
    return str(op.overloadpacket.__name__).rstrip("_")


def writes_arguments(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def named_arguments(op: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that were given, by their names in the op's schema."""
    names = [argument.name for argument in op._schema.arguments]
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def returns_nothing(op: Any) -> bool:
    return not op._schema.returns


def keyword_only_arguments(op: Any) -> set[str]:
    return {argument.name for argument in op._schema.arguments if argument.kwarg_only}


def written(op: Any, args: Any, kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """The tensors that the op writes to."""
    given = named_arguments(op, args, kwargs)
    names = [each.name for each in op._schema.arguments if each.is_write]
    return list(tensors([given.get(name) for name in names]))


def is_fake(tensor: object) -> bool:
    return isinstance(tensor, _FAKE_TENSOR.get())


def module_members(module: torch.nn.Module) -> dict[str, Any]:
    """Return a module's own parameters, buffers and children, with no call of its methods."""
    held = vars(module)
    return {k: v for kind in ("_parameters", "_buffers", "_modules") for k, v in held[kind].items()}


def decomposition(op: Any) -> Callable[..., Any] | None:
    """Torch's own statement of an op in simpler ones."""
    found: Callable[..., Any] | None = _DECOMPOSITIONS.get().get(op)
    return found


def leaves(tree: Any) -> dict[str, Any]:
    """The leaves of nested lists, tuples and dicts, by path such as `[0]['loss']`."""
    return {_pytree.keystr(path): leaf for path, leaf in _pytree.tree_leaves_with_path(tree)}


def tensors(tree: Any) -> Iterator[torch.Tensor]:
    return iter(_list_tensors(tree))


def _list_tensors(tree: Any) -> list[torch.Tensor]:
    """An op's plain arguments bypass torch's trees, which are slow."""
    kind = type(tree)
    if kind is tuple or kind is list or kind is dict:
        items = tree.values() if kind is dict else tree
        return [t for each in items if type(each) not in _SCALARS for t in _list_tensors(each)]
    if isinstance(tree, torch.Tensor):
        return [tree]
    return [leaf for leaf in _pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    return _pytree.tree_map(change, tree)


def map_tensors(change: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    kind = type(tree)
    if kind in _SCALARS:
        return tree
    if kind is tuple or kind is list:
        return kind([map_tensors(change, each) for each in tree])
    if kind is dict:
        return {key: map_tensors(change, each) for key, each in tree.items()}
    if isinstance(tree, torch.Tensor):
        return change(tree)
    return _pytree.tree_map_only(torch.Tensor, change, tree)


def special_matmul(func: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """The arguments of a scaled or grouped matmul by their names, with A as `a` and B as `b`."""
    name = getattr(getattr(func, "overloadpacket", func), "__name__", None)
    if name not in ops.SCALED_MATMULS and name not in ops.GROUPED_MATMULS:
        return None
    op = getattr(torch.ops.aten, name)
    if func not in (op, op.default, getattr(torch, name)):
        return None
    given = named_arguments(op.default, args, kwargs)
    return given | {"a": given.get("self", given.get("input")), "b": given["mat2"]}


def profiler_is_busy() -> bool:
    """A second profiler would end the first one's trace."""
    return bool(_PROFILING.get())


def without_checkpointing() -> Patch:
    """Patch both kinds of activation checkpointing to be the plain calls that they stand for.

    Their second run is inside the backward pass, where no function mode reaches it. If torch
    checkpoints by another route, the float64 reference raises a `CheckpointError`.
    """
    return together(
        _REENTRANT_CHECKPOINT.replace(staticmethod(lambda fn, keeps_rng, *args: fn(*args))),
        *(each.replace(lambda *args, **kwargs: iter([None])) for each in _CHECKPOINT_STEPS),
    )


def with_python_control_flow() -> Patch:
    """Patch `torch.cond` and `torch.while_loop` to be the `if` and the `while` that they stand for.

    Else no mode reaches into their bodies, which would read captured tensors in their own dtype.
    """

    def branch(op: Any, condition: Any, if_so: Any, if_not: Any, operands: Any) -> Any:
        return (if_so if condition else if_not)(*operands)

    def loop(op: Any, goes_on: Any, body: Any, carried: Any, others: Any, **hints: Any) -> Any:
        while goes_on(*carried, *others):
            carried = body(*carried, *others)
        return carried

    return together(_COND.replace(branch), _WHILE_LOOP.replace(loop))


def function_modes() -> list[Any]:
    """Return the stack of function modes, which holds a `with torch.device(...)`."""
    return list(_FUNCTION_MODES["_get_current_function_mode_stack"].get()())


@contextlib.contextmanager
def with_function_modes(modes: list[Any]) -> Iterator[None]:
    """Replace the whole stack of function modes for a block."""

    def replace_stack(new: list[Any]) -> None:
        for _ in function_modes():
            _FUNCTION_MODES["_pop_mode"].get()()
        for mode in new:
            _FUNCTION_MODES["_push_mode"].get()(mode)

    before = function_modes()
    replace_stack(modes)
    try:
        yield
    finally:
        replace_stack(before)
