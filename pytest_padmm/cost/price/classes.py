"""Name the class of kernels whose rates price a kernel."""

import re

from ..aten_families import family_of
from ..counts import ALIGNED, SECTOR, CountedKernel

ODD_LENGTH = "matmul half aligned rows of odd length"
LEAST_CHANNELS, CHANNEL_TILE = 8, 64
_LONG_WINDOW, _MOST_DECODED_QUERIES = 40, 16
# The limits of cuDNN's kernels for a grouped 1-D convolution with a long window.
_MOST_TERMS, _FEWEST_GROUPS, _SMALLEST_BATCH, _ALWAYS_FAST_CHANNELS = 5119, 12, 4, 40
# The traits that give an ATen op another kernel, the most telling first.
_WAYS = ["transposed", "strided", "casting", "narrowing", "columns", "channels_last", "inference"]
_WAYS += ["long", "flat", "scattered", "sorted", "uncached", "unaligned", "adaptive"]


def precision(dtype: str) -> str:
    if dtype in ("bfloat16", "float16"):
        return "half"
    if dtype in ("tf32", "float64"):
        return dtype
    return "8-bit" if itemsize(dtype) == 1 else "float32"


def itemsize(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


def classes(kernel: CountedKernel) -> list[str]:
    """Return the names under which to look up a kernel's rates, the most exact first."""
    unit = precision(kernel.dtype)
    match kernel.kind:
        case "matmul":
            return _matmul_classes(kernel, unit)
        case "attention":
            op = kernel.op.replace("flex", "flash")
            names = [f"{kernel.op} {unit}", f"{kernel.op} half", f"{op} half"]
            return [f"{kernel.op} decode {unit}", *names] if is_decoding(kernel) else names
        case "convolution":
            return _convolution_classes(kernel, unit)
        case "aten":
            return _aten_classes(kernel)
        case "opaque":
            return [f"matmul {unit}", "matmul half"] if kernel.flops else ["aten"]
    return ["fused"]


def is_decoding(attention: CountedKernel) -> bool:
    return attention.shape[2] <= _MOST_DECODED_QUERIES and "backward" not in attention.op


def _matmul_classes(kernel: CountedKernel, unit: str) -> list[str]:
    names = list(dict.fromkeys(["matmul half", f"matmul {unit}"]))
    least = min(kernel.alignment, default=SECTOR)
    layout = kernel.layout.replace("tt", "nn")  # which it is, with its operands swapped
    if weights := next((each for each in kernel.traits if each.endswith("_weights")), None):
        names.append(f"matmul half {weights.replace('_', ' ')}")
    elif "group" in kernel.arithmetic:
        names.append(f"matmul {unit} grouped")
    elif kernel.dtype == "int8":
        names.append("matmul 8-bit integers")
    elif unit == "half" and least < ALIGNED:
        names.append(f"matmul half rows aligned to {2 if least <= 2 else 4} bytes")
        names.append(f"{names[-1]} {layout}")
        side = "in the result" if kernel.alignment[-1] < ALIGNED else "in operands only"
        names.append(f"{names[-1]} {side}")
    elif unit == "half" and kernel.odd_size and "padded" not in kernel.traits:
        names.append(ODD_LENGTH)
    elif unit == "half" and min(kernel.alignment[:2], default=SECTOR) < SECTOR:
        names.append(f"matmul half rows aligned to {ALIGNED} bytes")
    elif unit == "tf32":
        names.append(f"matmul tf32 {layout if least >= ALIGNED else 'misaligned'}")
    return names[::-1]


def _convolution_classes(kernel: CountedKernel, unit: str) -> list[str]:
    form, op = convolution_form(kernel), kernel.op
    if "transposed" in kernel.traits:  # its forward pass is the gradient of a convolution's input
        swapped = ("convolution", "convolution_input_gradient")
        op = swapped[1 - swapped.index(op)] if op in swapped else op
    order = "channels-first" if "channels_first" in kernel.traits else "channels-last"
    names = [f"{op} {form} {order} {unit}"]
    if form == "dense" and kernel.shape[-1] == 1:
        names.insert(0, f"{op} pointwise {order} {unit}")
    if form == "dense" and unit != "half":
        return [*names, f"convolution dense {unit}", f"matmul {unit}"]
    # The time of the other forms depends little on the dtype.
    return [*names, f"{op} {form} {order} half", f"{op} dense {order} half", "matmul half"]


def convolution_form(kernel: CountedKernel) -> str:
    """Predict which of cuDNN's kernels a convolution gets, as the microbenchmarks show.

    A 2-D one whose groups have no power of two of channels is copied to padded groups, and back.
    A grouped 1-D convolution with a long window runs one group at a time. With longer sums still,
    a kernel has no tensor cores, and takes as long as one thread's sum.
    """
    _, inputs, _, groups, _, window = kernel.shape
    if groups == 1:
        return "few-channel" if inputs < LEAST_CHANNELS else "dense"
    channels = inputs // max(groups, 1)
    if channels == 1:
        return "depthwise"
    if "1d" not in kernel.traits:
        return "grouped 2-D" if channels.bit_count() == 1 else "padded groups"
    if window < _LONG_WINDOW or channels <= CHANNEL_TILE // 2 or "weight" in kernel.op:
        return "grouped"
    return "serial" if _is_serial(kernel, channels) else "long grouped"


def _is_serial(kernel: CountedKernel, channels: int) -> bool:
    batch, _, _, groups, _, window = kernel.shape
    if kernel.op == "convolution":
        return channels % CHANNEL_TILE > 0 and channels * window > _MOST_TERMS
    is_small = groups < _FEWEST_GROUPS or batch < _SMALLEST_BATCH
    return channels > (_ALWAYS_FAST_CHANNELS if is_small else CHANNEL_TILE)


def _aten_classes(kernel: CountedKernel) -> list[str]:
    family = f"aten {family_of(kernel.op) or 'elementwise'}"
    ways = [each for each in _WAYS if each in kernel.traits]
    sizes = ("16-bit", "32-bit") if itemsize(kernel.dtype) <= 2 else ("32-bit", "16-bit")
    forms = [" ".join([family, *ways[:count]]) for count in range(len(ways), -1, -1)]
    return [*(f"{form} {size}" for form in forms for size in sizes), f"aten {kernel.op}", "aten"]
