"""Find the kernels that take a slow path, with the reason and the fix."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...rules.rounding import rounded
from ..counts import ALIGNED, CountedKernel
from . import estimate
from .rates import Rates

PAGEABLE_COPY = "pageable copy"
PINNED_ADVICE = "pin the memory, as a DataLoader does with pin_memory=True"
_LARGE_COPY_BYTES = 1 << 20
_QUANTISED_BYTES = 1.5  # for each element, with its scale
_ADVICE = {
    "float32": "keep it under autocast, or cast its operands to the step's 16-bit dtype",
    "float64": "compute it in float32; look for a .double(), or a float64 tensor from NumPy",
    "math attention": "use a 16-bit dtype, a boolean mask or none, and a head size that 8 divides; "
    "torch.backends.cuda.can_use_efficient_attention(params, debug=True) says what is refused",
    "weight copy": "cast, join or transpose the weight once, when the model is loaded",
    "buffer copy": "write into the buffer itself and not into a view of it, as with index_copy_, "
    "or keep each part in a buffer of its own",
    "dequantised weight": "use a kernel that reads the quantised weight itself, as Inductor's "
    "max-autotune may make for small batches",
    PAGEABLE_COPY: PINNED_ADVICE,
    "int8 weights": "scale the weight before the matmul and not the result after it, so that "
    "Inductor does not choose this op",
}


class SlowPath(NamedTuple):
    name: str  # "misaligned matmul", or a key of `_ADVICE`
    why: str
    advice: str
    estimated_us: float  # what it costs beyond the fast way
    module: str
    source: str


def is_mixed(kernels: Sequence[CountedKernel], dtype: str) -> bool:
    """Return whether a step has matmuls narrower than `dtype`. If not, its user chose `dtype`."""
    sizes = {estimate.itemsize(each.dtype) for each in kernels if each.flops}
    return min(sizes, default=4) < estimate.itemsize(dtype)


class SlowPaths:
    """The slow paths among the kernels of one step."""

    def __init__(self, kernels: Sequence[CountedKernel], rates: Rates) -> None:
        self._kernels, self._rates = kernels, rates
        self._mixed = {dtype: is_mixed(kernels, dtype) for dtype in ("float32", "float64")}

    def of(self, kernel: CountedKernel) -> SlowPath | None:
        """Return the costliest slow path that one call of the kernel takes."""
        found = (
            SlowPath(
                name,
                why,
                _ADVICE.get(name) or _alignment_advice(kernel),
                us,
                kernel.module,
                kernel.source,
            )
            for name, why, us in self._candidates(kernel)
            if us > 0
        )
        return max(found, key=lambda each: each.estimated_us, default=None)

    def listed(self) -> list[SlowPath]:
        """List a slow path for each module and reason, the costliest first."""
        same: dict[tuple[str, str], list[SlowPath]] = collections.defaultdict(list)
        for kernel in self._kernels:
            if path := self.of(kernel):
                same[path.module, path.why] += [path] * kernel.calls
        summed = (
            paths[0]._replace(estimated_us=sum(each.estimated_us for each in paths))
            for paths in same.values()
        )
        return sorted(summed, key=lambda each: -each.estimated_us)

    def _candidates(self, kernel: CountedKernel) -> Iterator[tuple[str, str, float]]:
        time_us = estimate.time_us(kernel, self._rates)

        def beyond(fast: CountedKernel) -> float:
            return time_us - estimate.time_us(fast, self._rates)

        if "math_attention" in kernel.traits:
            # A fused kernel computes the same matmuls in half precision, and stores no scores.
            fused = replace(_narrowed(estimate.aligned(kernel), "bfloat16"), traffic={})
            why = "math attention: no fused kernel takes its arguments, or sdpa_kernel forbids them"
            yield "math attention", why, beyond(fused)
            return
        if kernel.odd_size > 1:  # a vector has no width
            step = ALIGNED // estimate.itemsize(kernel.dtype)
            why = f"a width of {kernel.odd_size} is not a multiple of {step}"
            if kernel.odd_size % step == 0:
                why = f"a matmul reads a slice whose rows do not start at multiples of {step}"
            padded = "padded" in kernel.traits
            us = (
                estimate.padding_us(kernel, self._rates)
                if padded
                else beyond(estimate.aligned(kernel))
            )
            yield "misaligned matmul", why, us
        if kernel.dtype in ("float32", "tf32") and kernel.flops and self._mixed["float32"]:
            why = f"a float32 {kernel.kind} in a step of lower precision"
            yield "float32", why, beyond(_narrowed(kernel, "bfloat16"))
        if kernel.dtype == "float64" and self._mixed["float64"] and max(kernel.shape) > 1:
            yield "float64", "arithmetic in float64", beyond(_narrowed(kernel, "float32"))
        if "weight_copy" in kernel.traits and kernel.bytes_moved >= _LARGE_COPY_BYTES:
            yield *_weight_copy(kernel), time_us
        if {"pageable", "to_gpu"} <= set(kernel.traits):
            why = "a copy to the GPU is not from pinned memory"
            yield PAGEABLE_COPY, why, beyond(replace(kernel, traits=("pinned",)))
        if "int8_weights" in kernel.traits:
            why = "torch's op for int8 weights uses no tensor cores"
            yield "int8 weights", why, beyond(replace(kernel, traits=()))


def _weight_copy(kernel: CountedKernel) -> tuple[str, str]:
    """Return the name and the reason of a kernel that reads nothing but weights and buffers."""
    if re.search("index_copy|index_put|scatter", kernel.op):
        return "buffer copy", "a whole buffer is copied, for a write to a part of it"
    read_per_element = kernel.bytes_moved / kernel.shape[0] - estimate.itemsize(kernel.dtype)
    if "float" in kernel.dtype and read_per_element < _QUANTISED_BYTES < estimate.itemsize(
        kernel.dtype
    ):
        return "dequantised weight", "a quantised weight is expanded in memory at each call"
    return "weight copy", "a weight is copied at each call"


def _narrowed(kernel: CountedKernel, dtype: str) -> CountedKernel:
    """Return the kernel in another dtype. A fused one may be wide only inside: its bytes stay."""
    share = (
        1.0
        if kernel.kind == "fused"
        else estimate.itemsize(dtype) / estimate.itemsize(kernel.dtype)
    )
    arithmetic = collections.Counter[str]()
    for name, count in kernel.arithmetic.items():
        arithmetic[name.removesuffix("64")] += count
    traffic = {way: int(count * share) for way, count in kernel.traffic.items()}
    return replace(kernel, dtype=dtype, traffic=traffic, arithmetic=dict(arithmetic))


def _alignment_advice(matmul: CountedKernel) -> str:
    step = ALIGNED // estimate.itemsize(matmul.dtype)
    if matmul.odd_size % step == 0:
        return f"slice at multiples of {step}, or make the slice contiguous"
    advice = f"use {rounded(matmul.odd_size)}"
    if matmul.op in ("mm", "addmm"):  # the matmuls of a layer
        advice += ", or pytest_padmm.align(model)"
    return advice
