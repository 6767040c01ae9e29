"""Read which attention weights a fused kernel drops, so that float64 can drop the same.

The kernel returns no mask. But its draws depend only on the generator's state and on the sizes.
So it is called again from that state with equal scores, and with values that are columns of the
identity matrix: each call then returns some columns of the dropped weights themselves.
"""

from typing import Any

import torch

from .._torch import eager

_BIASES = ("attn_bias", "attn_mask")
_DEVIATIONS = 8


def applies(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether this is the forward kernel of fused attention, with dropout."""
    name = eager.op_name(op)
    if "attention" not in name or "backward" in name:
        return False
    return bool(eager.named_arguments(op, args, kwargs).get("dropout_p"))


def run_and_read(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, torch.Tensor | None]:
    """The op's result, and which weights it kept, or None if that cannot be read."""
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
        output: torch.Tensor = next(iter(eager.tensors(op(**flat | {"value": values}))))
        return output

    zeroed = ("query", "key", *_BIASES)
    flat = given | {k: _zeros(given[k]) for k in zeroed if given.get(k) is not None}
    try:
        kept = _kept(attend, given["value"])
    finally:
        generator.set_state(after)
    return result, kept if _is_plausible(kept, given) else None


def _kept(attend: Any, value: torch.Tensor) -> torch.Tensor:
    keys, width = value.shape[-2:]
    columns = []
    for first in range(0, keys, width):
        identity = _zeros(value)
        identity[..., first : first + width, :].diagonal(dim1=-2, dim2=-1).fill_(1)
        columns.append(attend(identity) != 0)
    return torch.cat(columns, -1)[..., :keys]


def _is_plausible(kept: torch.Tensor, given: dict[str, Any]) -> bool:
    """Whether about as many are kept as should be, of the weights that can be seen."""
    seen = kept.new_ones(kept.shape[-2:])
    if given.get("is_causal"):
        seen.tril_()
    count, share = int(seen.sum()) * kept[..., 0, 0].numel(), 1 - given["dropout_p"]
    spread = _DEVIATIONS * (count * share * (1 - share)) ** 0.5
    # Some kernels round the probability to a sixteenth.
    return bool(abs(int(kept.sum()) - count * share) <= spread + count / 16)


def _zeros(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides, whose alignment a kernel may insist on."""
    length = tensor.untyped_storage().nbytes() // tensor.dtype.itemsize
    return tensor.new_zeros(length).as_strided(tensor.shape, tensor.stride())
