"""Classify ops, alike for a graph's library calls and for eager code."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._torch import eager

# These only allocate, or are views that do not say so.
_NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "resize"}
_NO_KERNEL |= {"unsafe_view", "set", "record_stream", "local_scalar_dense", "empty_permuted"}
_NO_KERNEL |= {"unsafe_split", "unsafe_split_with_sizes", "_c10d_functional::wait_tensor"}
_TORCHS_OWN = ("aten", "prims", "inductor", "rngprims")
# On CUDA these read their status on the host.
_CHECKED = {"linalg_check_errors", "linalg_svd", "linalg_eig", "linalg_eigh"}
SYNCHRONIZE = "synchronize()"
MASK_ASSIGNMENT = "assigning through a mask"
STAND_IN_COPY = ".cpu() or .tolist()"
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def name_of(op: Any) -> str:
    name = eager.op_name(op).lstrip("_")
    return name if op.namespace in _TORCHS_OWN else f"{op.namespace}::{name}"


def is_library_op(name: str) -> bool:
    return name.endswith(("mm", "_attention", "_attention_backward", "convolution")) or "::" in name


def launches(op: Any) -> bool:
    changes_view = op.is_view or torch.Tag.inplace_view in op.tags
    return not (changes_view or name_of(op) in _NO_KERNEL or op.namespace in ("prim", "profiler"))


def sync_reason(op: Any, arguments: Mapping[str, Any], dtypes: Sequence[torch.dtype]) -> str | None:
    """Return why the host waits for an op on GPU tensors, or None if it does not."""
    name = name_of(op)
    if name == "local_scalar_dense":
        return item_reason(dtypes[0])
    if name == "transformers::grouped_mm_fallback":
        return f"{name}()"
    if name in _CHECKED:
        return "torch.linalg's check of its result"
    if name == "index":
        return "indexing with a mask" if torch.bool in dtypes[1:] else None
    if name in ("index_put", "index_put_impl"):
        return MASK_ASSIGNMENT if _counts_a_mask(arguments) else None
    if _READS_VALUES.isdisjoint(op.tags) or arguments.get("output_size") is not None:
        return None
    return f"{name}()"


def _counts_a_mask(arguments: Mapping[str, Any]) -> bool:
    """Return whether `index_put` has a mask, and is no `masked_fill`, which takes one number."""
    indices, values = (list(eager.tensors(arguments.get(key))) for key in ("indices", "values"))
    masks = [each for each in indices if each.dtype == torch.bool]
    fills = len(indices) == 1 and all(each.numel() == 1 for each in values)
    return bool(masks) and (not fills or bool(arguments.get("accumulate")))


def synchronizes(op: Any) -> bool:
    """Return whether the op is a traced `synchronize` of a device, a stream or an event."""
    return hasattr(op, "overloadpacket") and name_of(op).startswith("streams::synchronize")


def item_reason(dtype: torch.dtype) -> str:
    """Name the Python constructs that read a scalar of this dtype."""
    return "an if, assert or .item() on a boolean tensor" if dtype == torch.bool else ".item()"


def copy_reason(to_host: bool) -> str:
    return "a copy to the host" if to_host else "a blocking copy from the host"


def deterministic_kinds() -> tuple[str, ...]:
    """Return the kinds of kernels for which torch now has to use deterministic algorithms."""
    if torch.are_deterministic_algorithms_enabled():
        return "aten", "attention", "convolution"
    return ("convolution",) if torch.backends.cudnn.deterministic else ()


def tf32() -> tuple[bool, bool]:
    """Return whether float32 matmuls, and whether convolutions, may use TF32 now."""
    settings = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    matmul, convolution = (each.fp32_precision == "tf32" for each in settings)
    return matmul, convolution
