"""Count one call of an op that Inductor does not generate, from its arguments alone."""

import math
import re

from msgspec.structs import replace

from ..rules.matmul_ops import MATMUL_OPS
from .aten_ops import aten_kernels
from .counts import ALIGNED, IMPLICIT, PACKED, SECTOR, CountedKernel
from .op_call import OpCall as OpCall
from .op_call import Operand as Operand
from .op_call import total_bytes

# Torch's own, and custom ops with the same arguments, such as transformers' fallback.
_GROUPED = re.compile(r"(?:\w+::)?_?(?:scaled_)?grouped_mm")
_ATTENTION = re.compile(
    r"(?:scaled_dot_product_|higher_order::)?(cudnn|flash|efficient|flex)_attention(_\w+ward)?\Z"
)
_PUBLIC = ("scaled", "higher_order")
_WEIGHT_ONLY = {"weight_int8pack_mm": "int8", "weight_int4pack_mm": "int4"}


def kernels_of(call: OpCall) -> list[CountedKernel]:
    if not (call.inputs or call.outputs):
        return []
    if _GROUPED.match(call.name):
        if _are_matrices(call):
            return _grouped(call)
    elif call.name in MATMUL_OPS and call.name != "addbmm":  # which ATen runs as a loop
        return [_matmul(call, MATMUL_OPS[call.name].left)]
    if call.name in ("convolution", "convolution_backward"):
        return _convolution(call)
    if found := _ATTENTION.match(call.name):
        return [_attention(call, found[1], found[2] == "_backward")]
    if call.name == "higher_order::woq_int8":  # Inductor's own name for it
        call = call._replace(name="weight_int8pack_mm")
    if call.name in _WEIGHT_ONLY:
        return [_weight_only_matmul(call)]
    return aten_kernels(call)


def _traffic(*operands: Operand) -> dict[str, int]:
    return {"plain": total_bytes(*operands)}


def _precision(dtype: str, tf32: bool) -> str:
    return "tf32" if tf32 and dtype == "float32" else dtype


def _are_matrices(call: OpCall) -> bool:
    ranks = [len(each.size) for each in (*call.inputs[:2], *call.outputs[:1])]
    return len(ranks) == 3 and set(ranks) <= {2, 3}


def is_one_grouped_kernel(call: OpCall) -> bool:
    """Return whether a grouped matmul has a kernel. If not, the host reads the groups and loops."""
    is_narrow = call.inputs[0].dtype == "bfloat16" or call.inputs[0].itemsize == 1
    return is_narrow and "::" not in call.name and call.capability[0] in (9, 10)


def is_grouped_loop(call: OpCall) -> bool:
    is_grouped = bool(_GROUPED.match(call.name)) and _are_matrices(call)
    return is_grouped and len(call.inputs) > 2 and not is_one_grouped_kernel(call)


def _weight_only_matmul(call: OpCall) -> CountedKernel:
    x, result = call.inputs[0], call.outputs[0]
    shape = (1, x.elements // max(x.size[-1], 1), x.size[-1], result.size[-1])
    traffic, traits = _traffic(*call.inputs, result), (f"{_WEIGHT_ONLY[call.name]}_weights",)
    flops = 2 * math.prod(shape)
    return CountedKernel("matmul", call.name, x.dtype, shape, traffic, flops, {}, traits, "nt")


def _grouped(call: OpCall) -> list[CountedKernel]:
    """Count a grouped matmul: one kernel, or else one for each group."""
    whole = _matmul(call, 0)
    a, b, result = *call.inputs[:2], call.outputs[0]
    groups = max([each.size[0] for each in (a, b, result) if len(each.size) == 3] or [1]) or 1
    if is_one_grouped_kernel(call):
        return [replace(whole, arithmetic={"group": groups})]
    # The operands' ranks tell which of the batch, M, K and N is shared out.
    axis = {(3, 3): 0, (2, 3): 1, (2, 2): 2, (3, 2): 3}[len(a.size), len(b.size)]
    shape = tuple(-(-n // groups) if at == axis else n for at, n in enumerate(whole.shape))
    traffic = {"plain": whole.bytes_moved // groups}
    return [replace(whole, shape=shape, traffic=traffic, flops=whole.flops // groups)] * groups


def _matmul(call: OpCall, first: int) -> CountedKernel:
    a, b = call.inputs[first : first + 2]
    if len(a.size) == 1:
        a = a._replace(size=(1, *a.size), stride=(0, *a.stride))
    if len(b.size) == 1:
        b = b._replace(size=(*b.size, 1), stride=(*b.stride, 0))
    (m, k), n = a.size[-2:], b.size[-1]
    batch = a.size[0] if len(a.size) == len(b.size) == 3 else 1  # groups share out a size
    rows = [_row(a), _row(b), (n, math.gcd(n * call.outputs[0].itemsize, SECTOR))]
    size, least = min(rows, key=lambda row: row[1])
    if not _is_row_major(a):  # cuBLAS reads past the end of its rows, so only their starts count
        rows[0] = m, math.gcd(math.gcd(a.stride[-1], a.offset) * a.itemsize, SECTOR)
    return CountedKernel(
        "matmul",
        call.name,
        _precision(a.dtype, call.tf32[0]),
        (batch, m, k, n),
        _traffic(*call.inputs, *call.outputs),
        2 * batch * m * k * n,
        layout="".join("n" if _is_row_major(each) else "t" for each in (a, b)),
        alignment=tuple(alignment for _, alignment in rows),
        odd_size=size if least < ALIGNED else 0,
    )


def _is_row_major(matrix: Operand) -> bool:
    return matrix.stride[-1] == 1 or matrix.stride[-2] != 1


def _row(matrix: Operand) -> tuple[int, int]:
    """Return a matrix's contiguous size, and the alignment of its rows in bytes."""
    along, across = (-1, -2) if _is_row_major(matrix) else (-2, -1)
    steps = (matrix.size[along], matrix.stride[across], matrix.offset)
    return matrix.size[along], math.gcd(math.gcd(*steps) * matrix.itemsize, SECTOR)


def _convolution(call: OpCall) -> list[CountedKernel]:
    if call.name == "convolution":
        (x, weight), y, ops = call.inputs[:2], call.outputs[0], ["convolution"]
    else:
        y, x, weight = call.inputs[:3]
        names = ("convolution_input_gradient", "convolution_weight_gradient")
        ops = [
            op for op, wanted in zip(names, call.arguments["output_mask"], strict=False) if wanted
        ]
    biased = y
    if call.arguments.get("transposed"):
        x, y = y, x
    outputs, each_group, *window = weight.size
    inputs, positions = x.size[1], math.prod(y.size[2:])
    shape = (x.size[0], inputs, outputs, inputs // each_group, positions, math.prod(window))
    flops = 2 * x.size[0] * positions * math.prod(weight.size)
    shows_layout = each_group > 1 and math.prod(window) > 1  # other weights are in both at once
    last = len(x.size) > 3 and 1 in (x.stride[1], weight.stride[1] if shows_layout else 0)
    traits: tuple[str, ...] = ()
    if not last:
        traits = ("channels_first", "1d") if len(window) == 1 else ("channels_first",)
    if len(window) == 3:
        traits += ("3d",)
    if call.arguments.get("transposed"):
        traits += ("transposed",)
    if math.prod(call.arguments.get("stride") or [1]) > 1:
        traits += ("strided",)
    dtype = _precision(x.dtype, call.tf32[1])
    kernels = [
        CountedKernel("convolution", op, dtype, shape, _traffic(x, weight, y), flops, traits=traits)
        for op in ops
    ]
    adds_own_bias = each_group == 1 < inputs and not last  # ATen's depthwise kernel
    return kernels if adds_own_bias else [*kernels, *_bias_kernels(call, biased)]


def _bias_kernels(call: OpCall, y: Operand) -> list[CountedKernel]:
    """Count the kernel that adds a convolution's bias after cuDNN's, or sums its gradient."""
    size = (y.size[1], *[1] * (len(y.size) - 2))
    bias = y._replace(size=size, stride=(1,) * len(size))
    if call.name == "convolution" and len(call.inputs) > 2:
        own = OpCall("add", [y, bias], [y], {}, is_pointwise=True)
    elif call.name != "convolution" and any(call.arguments["output_mask"][2:]):
        own = OpCall("sum", [y], [bias], {"dim": [0, *range(2, len(y.size))]})
    else:
        return []
    return [replace(each, traits=(*each.traits, IMPLICIT)) for each in aten_kernels(own)]


def _packed_sequences(call: OpCall) -> int:
    """Return how many sequences an attention's offsets cut its tokens into, or 0 without them."""
    if call.name.startswith(_PUBLIC):
        return 0
    offsets = (each for each in call.inputs if each.dtype == "int32" and len(each.size) == 1)
    return next((max(each.elements - 1, 0) for each in offsets), 0)


def _attention(call: OpCall, backend: str, backward: bool) -> CountedKernel:
    first = 1 if backward and backend != "flex" else 0  # the others take the gradient first
    query, key = call.inputs[first : first + 2]
    # The public ops take heads before positions, and the ones that they call take them after.
    heads_axis, length_axis = (-3, -2) if call.name.startswith(_PUBLIC) else (-2, -3)
    heads, size = query.size[heads_axis], query.size[-1]
    queries, keys = query.size[length_axis], key.size[length_axis]
    batch = math.prod(query.size[:-3])
    if sequences := _packed_sequences(call):
        batch, queries, keys = sequences, -(-queries // sequences), -(-keys // sequences)
    given = {
        "bias": call.arguments.get("attn_bias") is not None,
        "causal": call.arguments.get("is_causal") or call.arguments.get("custom_mask_type"),
        "dropout": call.arguments.get("dropout_p"),
        PACKED: sequences,
    }
    flops = (10 if backward else 4) * batch * heads * queries * keys * size
    terms, traffic = {}, _traffic(*call.inputs, *call.outputs)
    if (shares := call.arguments.get("kept_blocks")) is not None:
        scores = batch * heads * queries * keys
        terms = {"score": int(scores * sum(shares)), "masked score": int(scores * shares[0])}
        flops = int(flops * sum(shares))
        if queries == 1:  # what its one row skips, nothing reads
            traffic["plain"] -= int(2 * key.bytes * (1 - sum(shares)))
    return CountedKernel(
        "attention",
        f"{backend}_attention_backward" if backward else f"{backend}_attention",
        query.dtype,
        (batch, heads, queries, keys, size),
        traffic,
        flops // 2 if given["causal"] else flops,
        terms,
        traits=tuple(name for name, value in given.items() if value),
    )
