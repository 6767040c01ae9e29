"""The memory that a library's kernel borrows while it runs."""

from ..rules.gpus import BY_NAME
from .aten_families import family_of
from .counts import CountedKernel
from .price import estimate
from .price.classes import convolution_form, precision
from .price.rates import rates_for

# As a share of the bytes that the op moves: the medians of the microbenchmarks on an H200.
_SHARES = {"logsumexp": 1.0, "sample": 1.0, "unique": 0.6, "safe softmax": 0.15}
_SHARES |= {"recurrent": 0.25, "recurrent backward": 0.4}
_LONG_SORT, _SORTED_LOOKUPS, _FEW_CHANNELS, _PADDED_GROUPS = 1.5, 0.7, 0.8, 1.33
_MOST_PARTIAL_SUMS = 132 << 20
_SORTED_INDEX = 40  # the bytes for sorting one lookup


def scratch_bytes(kernel: CountedKernel) -> int:
    if kernel.kind == "attention" and kernel.op.endswith("backward"):
        batch, heads, queries, _, size = kernel.shape
        return 4 * batch * heads * queries * size  # the queries' gradient is summed in float32
    if "may_be_padded" in kernel.traits:  # its padded copies are not in the graph
        is_padded = estimate.is_likely_padded(kernel, rates_for(BY_NAME["h100"]))
        return kernel.pad_copy_bytes // 2 if is_padded else 0
    if "touched element" in kernel.arithmetic:  # the rows that are looked up are summed in float32
        return 4 * kernel.arithmetic["touched element"] + _SORTED_INDEX * kernel.arithmetic["row"]
    if {"columns", "long"} <= set(kernel.traits):
        return min(8 * kernel.shape[0], _MOST_PARTIAL_SUMS)
    return int(_share(kernel) * kernel.bytes_moved)


def _share(kernel: CountedKernel) -> float:
    if kernel.kind == "convolution":
        form, window = convolution_form(kernel), kernel.shape[-1]
        if form == "few-channel":
            return _FEW_CHANNELS if precision(kernel.dtype) == "half" else 0
        if form == "padded groups":
            return _PADDED_GROUPS
        # cuDNN copies all three tensors to channels-last.
        return float("channels_first" in kernel.traits and form != "depthwise" and window > 1)
    if kernel.op == "softmax_backward_data":
        return 1 / 3
    if "sorted" in kernel.traits:
        return _SORTED_LOOKUPS
    family = family_of(kernel.op) or ""
    return (
        _LONG_SORT
        if family == "sort" and kernel.traits[:1] in [("long",), ("flat",)]
        else _SHARES.get(family, 0)
    )
