"""What is assumed for values that do not exist, so that no size which depends on them is zero."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .._torch import eager

# Each follows "took", and takes the user's line.
EVEN = "the indices at {} to be shared evenly, as tokens among experts"
KEEPS_ALL = "the mask at {} to keep everything"
DISTINCT = "the values at {} to be distinct"
FINITE = "the values that {} checks to be finite"
ONES = "ones where {} reads integers from a meta tensor"
EVEN_PARTS = "the offsets at {} to split the tensor evenly"
ZEROS = "zeros where {} reads a meta tensor"
CHECK_PASSES = "the check of a meta tensor at {} to pass"
RUNS_ONCE = "the loop at {} to run once"

_CHOOSES = ("topk", "sort", "argmax", "argmin", "max", "min", "multinomial")
_COUNTS = ("sum", "cumsum", "count_nonzero")
_CASTS = ("_to_copy", "convert_element_type")
_FINDS_ANY = ("any", "max", "amax")
_FINDS_NON_FINITE = ("isnan", "isinf", "isposinf", "isneginf")
_SCATTERS = ("scatter", "scatter_add", "scatter_reduce", "index_put", "_index_put_impl")
_ANDS = ("logical_and", "bitwise_and", "mul")


class Substitute(NamedTuple):
    """Values for an argument that has none."""

    make: Callable[[], torch.Tensor]
    guess: str | None = None


def filled(like: torch.Tensor, value: float, guess: str | None = None) -> Substitute:
    shape, dtype = like.shape, like.dtype
    return Substitute(lambda: torch.full((), value, dtype=dtype, device="cpu").expand(shape), guess)


def cycling(like: torch.Tensor, period: int, guess: str = EVEN, first: int = 0) -> Substitute:
    shape, dtype = like.shape, like.dtype

    def make() -> torch.Tensor:
        numbers = torch.arange(shape.numel(), device="cpu") % max(period, 1)
        return (numbers + first).to(dtype).view(shape)

    return Substitute(make, guess)


def when_read(tensor: torch.Tensor) -> Substitute:
    """Return the values that the host finds in a tensor that has none."""
    if tensor.dtype == torch.bool and tensor.untyped_storage().nbytes() > 1:
        return filled(tensor, True, KEEPS_ALL)
    return filled(tensor, 1, ONES) if _is_integer(tensor) else filled(tensor, 0, ZEROS)


def when_sized_by(name: str, given: Mapping[str, Any], tensor: torch.Tensor) -> Substitute | None:
    """Return the values of an op's first argument, if they decide the size of its result."""
    if name == "bincount":
        return cycling(tensor, given["minlength"])
    if "unique" in name:
        return cycling(tensor, tensor.numel(), DISTINCT)
    return None


def chooses(op: Any) -> bool:
    """Return whether an op returns indices that depend on the order of its argument's values."""
    name = eager.op_name(op)
    return name in _CHOOSES and (name not in ("max", "min") or "dim" in str(op))


def even_indices(
    name: str, given: Mapping[str, Any], indices: torch.Tensor, masked: int
) -> Substitute:
    """Return the result of an op that `chooses`, with each index as common as any other.

    It avoids the `masked` indices of each row that earlier ops chose.
    """
    scores, dim = given["self"], given.get("dim", -1)
    if dim is None or not scores.ndim:
        return filled(indices, 0, EVEN)
    sizes = list(scores.shape)
    choices, shape = sizes.pop(dim), indices.shape
    per_row = indices.numel() // max(math.prod(sizes), 1)

    def make() -> torch.Tensor:
        rows = torch.arange(math.prod(sizes), device="cpu")[:, None]
        # A sort's rows start at each index in turn, since only their first columns may be used.
        # Choices start in the middle, since a vocabulary's special tokens are at its ends.
        starts = rows if name == "sort" else rows * per_row + choices // 2 + masked
        even = (starts + torch.arange(per_row, device="cpu")) % max(choices, 1)
        return even.view(*sizes, per_row).movedim(-1, dim).reshape(shape)

    return Substitute(make, EVEN)


def finite_answer(name: str, args: Sequence[Any]) -> bool | None:
    """Return the result, for finite values, of an op that looks for others."""
    if name in _FINDS_NON_FINITE:
        return False
    if name in ("eq", "ne") and args[1] is args[0]:
        return name == "eq"
    if name in ("eq", "ne") and isinstance(args[1], float) and math.isinf(args[1]):
        return name == "ne"
    return None


def when_counted(name: str, tensor: torch.Tensor, is_scalar: bool) -> Substitute | None:
    """Return an argument's values if the op, whose result `is_scalar` or not, may count them."""
    if tensor.dtype == torch.bool:
        finds_any = is_scalar and name in _FINDS_ANY
        if finds_any or name in _COUNTS or (name in _CASTS and tensor.numel() > 1):
            return filled(tensor, True, KEEPS_ALL)
    elif _is_integer(tensor):
        if name in _COUNTS or tensor.numel() == 1 or (is_scalar and name in _FINDS_ANY):
            return filled(tensor, 1, ONES)
    elif name == "count_nonzero":
        return filled(tensor, 1, KEEPS_ALL)
    return None


def when_routed(name: str, given: Mapping[str, Any], key: str, is_even: bool) -> Substitute | None:
    """Return the values of the argument `key` in an op that routes tokens to experts.

    `is_even` says that another argument holds indices that were shared evenly.
    """
    tensor = given[key]
    if name == "histc":
        return cycling(tensor, given["bins"], first=given["min"])
    if name in _SCATTERS and key == "index":
        return cycling(tensor, given["self"].shape[given["dim"]] if given["self"].ndim else 1)
    if name in _SCATTERS and key in ("src", "values") and is_even:
        return filled(tensor, 1)  # the experts' weights, which only have to be no zeros
    if tensor.dtype == torch.bool and is_even:
        if name in _ANDS:
            return filled(tensor, True, KEEPS_ALL)
        if name == "masked_fill":
            return filled(tensor, False, KEEPS_ALL)
        if name == "where":
            sizes = [getattr(given[each], "numel", int)() for each in ("self", "other")]
            return filled(tensor, sizes[0] >= sizes[1], KEEPS_ALL)
    return None


def may_guess(node: Node, unknown: Collection[Node]) -> bool:
    """Return whether a rule here may give values to a node that has `unknown` arguments."""
    if not hasattr(node.target, "overloadpacket"):
        return False
    name = eager.op_name(node.target)
    if chooses(node.target) or name == "histc" or finite_answer(name, node.args) is not None:
        return True
    given = [each.meta.get("val") for each in node.all_input_nodes if each in unknown]
    dtypes = [each.dtype for each in eager.tensors(given)]
    if any(each.is_floating_point for each in dtypes):
        return False
    is_scalar = not any(each.ndim for each in eager.tensors(node.meta.get("val")))
    is_cast_mask = name in _CASTS and torch.bool in dtypes
    return is_scalar or is_cast_mask or name in (*_COUNTS, "scatter_add")


def _is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.dtype == torch.bool or tensor.is_floating_point() or tensor.is_complex())
