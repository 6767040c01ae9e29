"""Count one call of an op that Inductor does not generate, from its arguments alone."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..rules.matmul_ops import MATMUL_OPS
from .counts import ALIGNED, SECTOR, CountedKernel, KernelKind

# Torch's own, and custom ops with the same arguments, such as transformers' fallback.
_GROUPED = re.compile(r"(?:\w+::)?_?(?:scaled_)?grouped_mm")
_ATTENTION = re.compile(
    r"(?:scaled_dot_product_|higher_order::)?(cudnn|flash|efficient|flex)_attention(_\w+ward)?\Z"
)
_PUBLIC = ("scaled", "higher_order")
# They read only the elements that they write.
GATHERS = ("embedding", "index", "index_select", "gather", "take")
# They do not read their first argument.
_OVERWRITES = {"fill", "zero", "copy", "normal", "uniform", "new_zeros", "new_ones", "new_full"}
_OVERWRITES |= {f"{name}_like" for name in ("zeros", "ones", "full", "rand", "randn")}


class Operand(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str
    itemsize: int
    offset: int = 0

    @property
    def bytes(self) -> int:
        """The bytes that are read. A broadcast dimension is read once."""
        sizes = (n if step else min(n, 1) for n, step in zip(self.size, self.stride, strict=True))
        return math.prod(sizes) * self.itemsize


class OpCall(NamedTuple):
    name: str  # as ATen's without its underscores at either end, or `namespace::name`
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    arguments: Mapping[str, Any]  # by the schema's names
    tf32: tuple[bool, bool] = (False, False)  # whether matmuls may use it, and convolutions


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
    every = [*call.inputs, *call.outputs]
    sizes = [each.bytes for each in every]
    if call.name in _OVERWRITES:
        sizes[0] = 0
    if call.name in GATHERS and call.outputs:
        sizes[0] = min(sizes[0], call.outputs[0].bytes)
    largest = max(every, key=lambda each: each.bytes)
    kind: KernelKind = "opaque" if "::" in call.name else "aten"
    # A table's gradient is only filled with zeros, and the work is in the rows that are added.
    shape = (math.prod((every[0] if call.name == "embedding_dense_backward" else largest).size),)
    name = "column_sum" if call.name == "sum" and _keeps_columns(call) else call.name
    if not any(sizes):
        return []
    return [CountedKernel(kind, name, largest.dtype, shape, {"plain": sum(sizes)})]


def _keeps_columns(call: OpCall) -> bool:
    summed, rank = call.arguments.get("dim"), len(call.inputs[0].size)
    return bool(summed and rank) and all(axis % rank != rank - 1 for axis in summed or ())


def _traffic(*operands: Operand) -> dict[str, int]:
    return {"plain": sum(each.bytes for each in operands)}


def _precision(dtype: str, tf32: bool) -> str:
    return "tf32" if tf32 and dtype == "float32" else dtype


def _are_matrices(call: OpCall) -> bool:
    ranks = [len(each.size) for each in (*call.inputs[:2], *call.outputs[:1])]
    return len(ranks) == 3 and set(ranks) <= {2, 3}


def _grouped(call: OpCall) -> list[CountedKernel]:
    """Count a grouped matmul: one kernel for torch's op in a narrow dtype, else one a group."""
    whole = _matmul(call, 0)
    a, b, result = *call.inputs[:2], call.outputs[0]
    if a.itemsize <= 2 and "::" not in call.name:
        return [whole]
    groups = max([each.size[0] for each in (a, b, result) if len(each.size) == 3] or [1]) or 1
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
    if call.arguments.get("transposed"):
        x, y = y, x
    outputs, each_group, *window = weight.size
    inputs, positions = x.size[1], math.prod(y.size[2:])
    shape = (x.size[0], inputs, outputs, inputs // each_group, positions, math.prod(window))
    flops = 2 * x.size[0] * positions * math.prod(weight.size)
    last = len(x.size) > 3 and 1 in (x.stride[1], weight.stride[1] if each_group > 1 else 0)
    traits: tuple[str, ...] = ()
    if not last:
        traits = ("channels_first", "1d") if len(window) == 1 else ("channels_first",)
    dtype = _precision(x.dtype, call.tf32[1])
    return [
        CountedKernel("convolution", op, dtype, shape, _traffic(x, weight, y), flops, traits=traits)
        for op in ops
    ]


def _attention(call: OpCall, backend: str, backward: bool) -> CountedKernel:
    first = 1 if backward and backend != "flex" else 0  # the others take the gradient first
    query, key = call.inputs[first : first + 2]
    # The public ops take heads before positions, and the ones that they call take them after.
    heads_axis, length_axis = (-3, -2) if call.name.startswith(_PUBLIC) else (-2, -3)
    heads, size = query.size[heads_axis], query.size[-1]
    queries, keys = query.size[length_axis], key.size[length_axis]
    batch = math.prod(query.size[:-3])
    given = {
        "bias": call.arguments.get("attn_bias") is not None,
        "causal": call.arguments.get("is_causal"),
        "dropout": call.arguments.get("dropout_p"),
    }
    flops = (10 if backward else 4) * batch * heads * queries * keys * size
    return CountedKernel(
        "attention",
        f"{backend}_attention_backward" if backward else f"{backend}_attention",
        query.dtype,
        (batch, heads, queries, keys, size),
        _traffic(*call.inputs, *call.outputs),
        flops // 2 if given["causal"] else flops,
        traits=tuple(name for name, value in given.items() if value),
    )
