"""See the ops and the profiler of an eager call, and walk nested arguments."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from . import ops
from .private import Patch, Private, members

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
_DISPATCH_MODE = Private("torch.utils._python_dispatch:TorchDispatchMode")
_DECOMPOSITIONS = Private("torch._decomp:decomposition_table")
_PROFILING = Private("torch.autograd.profiler:_is_profiler_enabled")
members(
    "torch.utils._pytree:",
    *("keystr", "tree_leaves", "tree_leaves_with_path", "tree_map", "tree_map_only"),
)
members("torch:ops.aten.add.Tensor.", "_schema.is_mutable", "overloadpacket")
_pytree = Private("torch.utils._pytree:").get()


def intercept(handler: Handler) -> Patch:
    """Send each op, backward ones too, to `handler(op, args, kwargs)`, which must run it."""

    class Mode(_DISPATCH_MODE.get()):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __torch_dispatch__(
            self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
        ) -> Any:
            if not hasattr(op, "overloadpacket"):
                return op(*args, **(kwargs or {}))
            return handler(op, args, kwargs or {})

    return Mode()


def op_name(op: Any) -> str:
    """The op's name, the same for its overloads and its in-place form."""
    return str(op.overloadpacket.__name__).rstrip("_")


def writes_arguments(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def module_members(module: torch.nn.Module) -> dict[str, Any]:
    """Its own parameters, buffers and modules, with no call of a method that it may override."""
    held = vars(module)
    return {k: v for kind in ("_parameters", "_buffers", "_modules") for k, v in held[kind].items()}


def decomposition(op: Any) -> Callable[..., Any] | None:
    """Torch's own statement of an op in simpler ones."""
    found: Callable[..., Any] | None = _DECOMPOSITIONS.get().get(op)
    return found


def leaves(tree: Any) -> dict[str, Any]:
    """The leaves of nested lists, tuples and dicts, by path such as `[0]['loss']`."""
    return {_pytree.keystr(path): leaf for path, leaf in _pytree.tree_leaves_with_path(tree)}


def tensors(tree: Any) -> Iterable[torch.Tensor]:
    return (leaf for leaf in _pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor))


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    return _pytree.tree_map(change, tree)


def map_tensors(change: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return _pytree.tree_map_only(torch.Tensor, change, tree)


def scaled_matmul(func: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """The arguments of a scaled matmul with scalar or row-wise scales, by their usual names."""
    for op in (ops.SCALED_MM.get(), ops.SCALED_MM_V2.get()):
        if func in (op, op.default, getattr(torch, op.__name__)):
            names = [argument.name for argument in op.default._schema.arguments]
            given = dict(zip(names, args, strict=False)) | dict(kwargs)
            a, b, scale_a, scale_b = (
                given.get(name, given.get("input")) for name in (*names[:2], "scale_a", "scale_b")
            )
            scales = list(tensors((scale_a, scale_b)))
            if len(scales) == 2 and all(1 in scale.shape or not scale.ndim for scale in scales):
                more = {name: given.get(name) for name in ("bias", "scale_result", "out_dtype")}
                return {"a": a, "b": b, "scale_a": scales[0], "scale_b": scales[1], **more}
    return None


def profiler_is_busy() -> bool:
    """A second profiler would end the first one's trace."""
    return bool(_PROFILING.get())
