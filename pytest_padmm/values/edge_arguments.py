"""Arguments that show a kernel's faults at its edges: in poisoned memory, and oddly sized."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .._torch import eager
from ..tensors import guards
from ..tensors.layouts import Geometry
from .calls import Call

_ALLOCATORS = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_ROUND, _SHORTEST, _CUT = 8, 16, 3


def sizes(args: tuple[Any, ...]) -> str:
    return ", on sizes " + ", ".join(str(tuple(tensor.shape)) for tensor in eager.tensors(args))


def variants(
    accepts: Callable[..., Any], args: tuple[Any, ...], odd: bool
) -> Iterator[tuple[Any, ...]]:
    """Guarded copies of the arguments, and then with each round size cut that can be.

    Dims of equal size are cut together. A size stays if `accepts` raises without it.
    """
    yield _copies(args, {})
    cuts: dict[int, int] = {}
    for size in sorted({size for tensor in eager.tensors(args) for size in tensor.shape}):
        if odd and size >= _SHORTEST and not size % _ROUND:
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
            laid_out = (
                tensor if part.shape == tensor.shape else torch.empty_like(part, device="meta")
            )
            twin = _guarded_like(laid_out, tensor.device)
            guards.copy_into(twin, part)
            made[id(tensor)] = twin.requires_grad_(tensor.requires_grad)
        return made[id(tensor)]

    return tuple(eager.map_tensors(copy, args))


def _guarded_like(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    misalignment = int(tensor.storage_offset()) % 16
    geometry = Geometry(tuple(tensor.shape), tensor.stride(), misalignment)
    return guards.allocate(geometry, tensor.dtype, device)


@contextlib.contextmanager
def guarded_allocations() -> Iterator[list[torch.Tensor]]:
    """Put each uninitialised tensor of a block in poisoned memory, and list them."""
    made: list[torch.Tensor] = []

    def allocate(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if eager.op_name(op) in _ALLOCATORS and result.numel() and not result.is_meta:
            made.append(result := _guarded_like(result, result.device))
        return result

    with eager.intercept(allocate):
        yield made
