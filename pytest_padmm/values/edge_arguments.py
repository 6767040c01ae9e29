"""Copy arguments to poisoned memory and cut them to odd sizes, to expose edge faults."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .._torch import eager
from ..tensors import guards
from ..tensors.layouts import Geometry
from .calls import Call

_ALLOCATORS = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_MULTIPLE, _SHORTEST, _CUT = 8, 16, 3  # a multiple of 8, from 16 up, is cut by 3


def sizes(args: tuple[Any, ...]) -> str:
    return ", on sizes " + ", ".join(str(tuple(tensor.shape)) for tensor in eager.tensors(args))


def variants(
    accepts: Callable[..., Any], args: tuple[Any, ...], odd: bool
) -> Iterator[tuple[Any, ...]]:
    """Yield guarded copies of the arguments, and then copies cut to odd sizes if `odd`.

    Dims of equal size are cut together. A size is not cut if `accepts` then raises.
    """
    yield _copies(args, {})
    cuts: dict[int, int] = {}
    for size in sorted({size for tensor in eager.tensors(args) for size in tensor.shape}):
        if odd and size >= _SHORTEST and not size % _MULTIPLE:
            call = Call(accepts, _copies(args, cuts | {size: size - _CUT}), {}, backward=False)
            with contextlib.suppress(RuntimeError, ValueError, AssertionError):
                call.repeat(lambda: call.make(accepts))  # noqa: B023
                cuts[size] = size - _CUT
    if cuts:
        yield _copies(args, cuts)


def _copies(args: tuple[Any, ...], cuts: Mapping[int, int]) -> tuple[Any, ...]:
    made: dict[int, torch.Tensor] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in made:
            part = tensor.detach()[tuple(slice(cuts.get(size, size)) for size in tensor.shape)]
            is_cut = part.shape != tensor.shape
            layout = torch.empty_like(part, device="meta") if is_cut else tensor
            guarded = _guarded_like(layout, tensor.device)
            guards.copy_into(guarded, part)
            made[id(tensor)] = guarded.requires_grad_(tensor.requires_grad)
        return made[id(tensor)]

    return tuple(eager.map_tensors(copy, args))


def _guarded_like(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    misalignment = int(tensor.storage_offset()) % 16
    return guards.allocate(Geometry.of(tensor, misalignment), tensor.dtype, device)


@contextlib.contextmanager
def guarded_allocations() -> Iterator[list[torch.Tensor]]:
    """Put each uninitialised tensor of a block in poisoned memory, and list them."""
    made: list[torch.Tensor] = []

    def allocate(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if eager.op_name(op) in _ALLOCATORS and result.numel() and not result.is_meta:
            result = _guarded_like(result, result.device)
            made.append(result)
        return result

    with eager.intercept(allocate):
        yield made
