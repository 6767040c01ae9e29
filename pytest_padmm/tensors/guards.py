"""Allocate a tensor inside poisoned memory, and find writes to that memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..rules.operands import dtype_name
from .layouts import Geometry

# A multiple of every allocator's alignment, so that the bands do not misalign the tensor.
BAND_BYTES = 512
_NAN_BYTE = 0xFF  # repeated, it is NaN in every float type but the fnuz ones
_FNUZ_NAN_BYTE = 0x80
_MARKER_BYTE = 0x5A

_guards = WeakIdKeyDictionary()


@dataclass(frozen=True)
class Guard:
    """The block of bytes that holds a tensor, its gaps and a band on either side."""

    block: torch.Tensor
    geometry: Geometry
    dtype: torch.dtype

    def damage(self) -> str | None:
        """Describe the writes outside the tensor's elements, if there were any."""
        geometry, itemsize = self.geometry, self.dtype.itemsize
        written = (self.block != poison_byte(self.dtype)).view(-1, itemsize).any(1)
        first = BAND_BYTES // itemsize + geometry.offset
        _elements(written, geometry, first).fill_(False)
        stray = written.nonzero().flatten() - first
        if not len(stray):
            return None
        counts = {
            "before the first element": int((stray < 0).sum()),
            "in gaps": int(((stray >= 0) & (stray < geometry.span)).sum()),
            "past the last element": int((stray >= geometry.span).sum()),
        }
        where = ", ".join(f"{count} {place}" for place, count in counts.items() if count)
        return (
            f"write outside a {dtype_name(self.dtype)} tensor of size "
            f"{geometry.size} and strides {geometry.stride}: {where}; "
            f"the first is {int(stray[0]):+d} elements from the tensor's start"
        )


def poison_byte(dtype: torch.dtype) -> int:
    if dtype in (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz):
        return _FNUZ_NAN_BYTE
    return _NAN_BYTE if dtype.is_floating_point else _MARKER_BYTE


def block_bytes(geometry: Geometry, dtype: torch.dtype) -> int:
    return (geometry.offset + geometry.span) * dtype.itemsize + 2 * BAND_BYTES


def allocate(geometry: Geometry, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Return a tensor whose elements, gaps and bands all hold poison."""
    block = torch.empty(block_bytes(geometry, dtype), dtype=torch.uint8, device=device)
    block.fill_(poison_byte(dtype))
    # The storage starts after the first band, so storage_offset() is what was asked for.
    storage = block.untyped_storage()[BAND_BYTES:]
    tensor = torch.empty(0, dtype=dtype, device=device)
    tensor.set_(storage, geometry.offset, geometry.size, geometry.stride)
    _guards[tensor] = Guard(block, geometry, dtype)
    return tensor


def overlaps(geometry: Geometry) -> bool:
    """Return whether two elements share an address."""
    if geometry.nested:
        return False
    if geometry.numel > geometry.span:
        return True
    taken = torch.zeros(geometry.span, dtype=torch.bool, device="cpu")
    _elements(taken, geometry, 0).fill_(True)
    return int(taken.count_nonzero()) < geometry.numel


def _elements(flat: torch.Tensor, geometry: Geometry, first: int) -> torch.Tensor:
    return without_broadcast(flat.as_strided(geometry.size, geometry.stride, first))


def without_broadcast(tensor: torch.Tensor) -> torch.Tensor:
    """Return a writable view, in which each broadcast dim is cut to one element."""
    for dim, (n, step) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        if n > 1 and not step:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor


def copy_into(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Copy values into a tensor that may be broadcast. Such a dim takes the first slice."""
    writable = without_broadcast(tensor)
    writable.copy_(values[tuple(slice(n) for n in writable.shape)])


def collect_damage(tensors: Iterable[torch.Tensor]) -> list[str]:
    """Describe the writes outside these tensors, and restore their poison."""
    found = []
    for tensor in tensors:
        guard = guard_of(tensor)
        if guard and (damage := guard.damage()):
            values = tensor.detach().clone()
            guard.block.fill_(poison_byte(guard.dtype))
            copy_into(tensor.detach(), values)
            found.append(damage)
    return found


def guard_of(tensor: torch.Tensor) -> Guard | None:
    guard: Guard | None = _guards.get(tensor)
    return guard


def assert_guards_intact(*tensors: torch.Tensor) -> None:
    """Fail if the gaps or guard bands of tensors made by `strided_tensor` were written to."""
    __tracebackhide__ = True
    if not tensors:
        raise ValueError("assert_guards_intact needs at least one tensor")
    for tensor in tensors:
        guard = guard_of(tensor)
        if guard is None:
            raise ValueError(
                "this tensor has no guards: pass the one that strided_tensor returned, "
                "not a view or a copy of it"
            )
        if damage := guard.damage():
            raise AssertionError(damage)
