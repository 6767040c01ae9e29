"""Count the blocks that a flex attention mask on the meta device keeps, from its `mask_mod`.

Such a mask may be made where no op is seen, and its dense form may not fit in memory.
"""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.nn.attention import flex_attention

from .._torch import eager
from ..errors import CannotTell
from . import live_objects
from .deferred import plain_cpu

# Past this many pairs of a query and a key, counting would take minutes.
_MOST_PAIRS = 1 << 34
_COUNTS = ("kv_num_blocks", "full_kv_num_blocks", "q_num_blocks", "full_q_num_blocks")
_NOT_COUNTED = (CannotTell, RuntimeError, IndexError)
_CPU = torch.device("cpu")
_Values = Callable[[torch.Tensor], torch.Tensor | None]


def may_be_counts(tensor: torch.Tensor) -> bool:
    return tensor.is_meta and tensor.dtype == torch.int32 and tensor.ndim == 3


def counts_of_mask(
    tensor: torch.Tensor, known_values: _Values
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Return each tensor of counts of the mask that holds `tensor`, with its values."""
    storage = tensor.untyped_storage()
    for mask in live_objects.instances(flex_attention.BlockMask):
        held = {name: each for name in _COUNTS if (each := getattr(mask, name, None)) is not None}
        plain = (each for each in held.values() if type(each) is torch.Tensor)
        if not any(each.untyped_storage() is storage for each in plain):
            continue
        # A mask that was given only its blocks has no function that describes them.
        if mask.mask_mod is flex_attention.noop_mask:
            continue
        # `vmap` needs a thread of its own, since this one may be inside the dispatcher.
        with ThreadPoolExecutor(1) as thread, contextlib.suppress(*_NOT_COUNTED):
            counts = thread.submit(_count, mask, known_values).result()
            return [(each, counts[name].expand(each.shape)) for name, each in held.items()]
    return []


@plain_cpu()
def _count(mask: Any, known_values: _Values) -> dict[str, torch.Tensor]:
    """Evaluate the mask for one row of blocks at a time."""
    (queries, keys), (height, width) = mask.seq_lengths, mask.BLOCK_SIZE
    batch, heads, _ = mask.kv_num_blocks.shape
    some, every = list[torch.Tensor](), list[torch.Tensor]()
    for first in range(0, queries, height):
        function = _from_query(mask.mask_mod, first)
        with eager.intercept(functools.partial(_on_cpu, known_values)):
            rows = flex_attention.create_mask(
                function, batch, heads, min(height, queries - first), keys, _CPU
            )
        # A mask that ignores the batch or the head is only broadcast over it.
        rows = rows[tuple(slice(None) if step else slice(1) for step in rows.stride()[:2])]
        if rows.shape[:2].numel() * queries * keys > _MOST_PAIRS:
            raise CannotTell("the blocks of so large a mask")
        rows = rows.view(torch.uint8)
        for found, reduce in ((some, torch.amax), (every, torch.amin)):
            columns = torch.nn.functional.pad(reduce(rows, 2), (0, -keys % width))
            found.append(reduce(columns.unflatten(2, (-1, width)), 3))
    kept, full = torch.stack(some, 2), torch.stack(every, 2)
    if queries % height:
        full[:, :, -1] = 0
    if mask.full_kv_num_blocks is not None:
        kept -= full
    sums = (blocks.sum(dim, dtype=torch.int32) for dim in (3, 2) for blocks in (kept, full))
    return dict(zip(_COUNTS, sums, strict=True))


def _from_query(mask_mod: Callable[..., Any], first: int) -> Callable[..., Any]:
    return lambda b, h, q, kv: mask_mod(b, h, q + first, kv)


def _on_cpu(known_values: _Values, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run an op of a `mask_mod`, which may capture tensors of the GPU."""

    def moved(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return _CPU if isinstance(value, torch.device) else value
        if (values := known_values(value)) is None:
            raise CannotTell("a mask that depends on meta tensors")
        return values

    args, kwargs = eager.map_leaves(moved, (args, kwargs))
    return op(*args, **kwargs)
