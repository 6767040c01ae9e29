"""Read which attention weights a fused kernel drops, so that float64 can drop the same.

The kernel returns no mask. But its draws depend only on the generator's state and on the sizes.
So it is called again from that state with equal scores, and with values that are columns of the
identity matrix: each call then returns some columns of the dropped weights themselves.
"""

from typing import Any

import torch

from .._torch import eager

_BIASES = ("attn_bias", "attn_mask")
_MAX_ERROR = 0.03  # several roundings in bfloat16


def applies(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Return whether the op is the forward kernel of fused attention, with dropout."""
    name = eager.op_name(op)
    if "attention" not in name or "backward" in name:
        return False
    return bool(eager.named_arguments(op, args, kwargs).get("dropout_p"))


def run_and_read(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, torch.Tensor | None]:
    """Run the op. Return its result and the mask of kept weights, or None if unreadable."""
    device = args[0].device
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]
    before = generator.get_state()
    result = op(*args, **kwargs)
    given = eager.named_arguments(op, args, kwargs)
    if "scaled_dot_product" not in eager.op_name(op) or given["query"].is_nested:
        return result, None
    after = generator.get_state()

    def attend(values: torch.Tensor) -> torch.Tensor:
        generator.set_state(before)
        output: torch.Tensor = next(
            iter(eager.tensors(op(**with_equal_scores | {"value": values})))
        )
        return output

    zeroed = ("query", "key", *_BIASES)
    with_equal_scores = given | {
        k: _zeros_like(given[k]) for k in zeroed if given.get(k) is not None
    }
    try:
        kept = _read_mask(attend, given["value"])
    finally:
        generator.set_state(after)
    return result, kept if _reproduces(kept, given, next(iter(eager.tensors(result)))) else None


def _read_mask(attend: Any, value: torch.Tensor) -> torch.Tensor:
    keys, width = value.shape[-2:]
    columns = []
    for first in range(0, keys, width):
        identity = _zeros_like(value)
        identity[..., first : first + width, :].diagonal(dim1=-2, dim2=-1).fill_(1)
        columns.append(attend(identity) != 0)
    return torch.cat(columns, -1)[..., :keys]


def _reproduces(kept: torch.Tensor, given: dict[str, Any], output: torch.Tensor) -> bool:
    """Return whether this mask reproduces the kernel's own result, in the last head."""

    def last_head(tensor: torch.Tensor) -> torch.Tensor:
        return tensor[(-1,) * (tensor.ndim - 2)].double()

    query, key, value = (last_head(given[name]) for name in ("query", "key", "value"))
    scores = query @ key.t() * (given.get("scale") or query.shape[-1] ** -0.5)
    scores += sum(last_head(given[name]) for name in _BIASES if given.get(name) is not None)
    if given.get("is_causal"):
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu_(1), -torch.inf)
    expected = (
        (scores.softmax(-1).nan_to_num_(0.0) * last_head(kept)) @ value / (1 - given["dropout_p"])
    )
    errors = (expected - last_head(output)).norm(dim=-1) / expected.norm(dim=-1)
    # The median, since a fully masked row means something else in each kernel.
    return bool(errors.nan_to_num_(0.0).quantile(0.5) < _MAX_ERROR)


def _zeros_like(tensor: torch.Tensor) -> torch.Tensor:
    """Return zeros with the same strides, since a kernel may insist on their alignment."""
    length = tensor.untyped_storage().nbytes() // tensor.dtype.itemsize
    return tensor.new_zeros(length).as_strided(tensor.shape, tensor.stride())
