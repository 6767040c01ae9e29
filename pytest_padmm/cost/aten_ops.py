"""Count an op that is no matmul, convolution or attention, by the rule of its family."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .aten_families import family_of
from .counts import ALIGNED, FORMULA, IMPLICIT, CountedKernel
from .op_call import OpCall, Operand, total_bytes

# They read only the elements that they write.
GATHERS = ("embedding", "index", "index_select", "gather", "take")
# They do not read their first argument.
_OVERWRITES = {"fill", "zero", "copy", "normal", "uniform", "new_zeros", "new_ones", "new_full"}
_OVERWRITES |= {f"{name}_like" for name in ("zeros", "ones", "full", "rand", "randn")}
_WITHOUT_RESULT = ("embedding bag backward", "foreach", "fused optimizer")  # or a sparse one
_FUNCTIONS = {
    **dict.fromkeys(("gelu", "gelu_backward", "erf", "tanh", "sin", "cos", "mish"), "erf"),
    **dict.fromkeys(("silu", "silu_backward", "sigmoid", "exp", "log", "softplus"), "exp"),
}
_LONGEST_SORT_IN_A_BLOCK, _FOREACH_CHUNK, _CHUNKS_IN_A_LAUNCH = 4096, 65536, 320
_WARP_ROW, _SHARED_MEMORY, _CACHE_LINE, _CACHED_BYTES = 1024, 48 << 10, 128, 32 << 20
_LONGEST_CHAIN = 65536  # a longer sum is shared out among blocks
# ATen's kernel that sums columns: its blocks, and how many terms it leaves to one thread.
_WARP, _THREADS_FOR_COLUMNS, _COLUMNS_OF_A_THREAD, _RESIDENT_BLOCKS = 32, 128, 4, 2112
_SHORTEST_OWN_SUM, _LONGEST_OWN_SUM = 16, 256
_GATES = {0: 1, 1: 1, 2: 4, 3: 3}  # by cuDNN's mode: two plain ones, LSTM and GRU


class _Work(NamedTuple):
    """What a rule knows better than that an op moves each of its tensors once."""

    terms: dict[str, int] = {}  # noqa: RUF012
    traits: tuple[str, ...] = ()
    bytes: int | None = None


def aten_kernels(call: OpCall) -> list[CountedKernel]:
    name, every = _name(call), [*call.inputs, *call.outputs]
    sizes = [each.bytes for each in every]
    if name in _OVERWRITES:
        sizes[0] = 0
    if name in GATHERS and call.outputs:
        sizes[0] = min(sizes[0], call.outputs[0].bytes)
    if not any(sizes):
        return []
    largest = max(every, key=lambda each: each.bytes)
    # A table's gradient is only filled with zeros, and the work is in the rows that are added.
    shape = ((every[0] if name == "embedding_dense_backward" else largest).elements,)
    family = "elementwise" if call.is_pointwise else family_of(name)
    if family is None:
        traffic, flops = {"plain": sum(sizes)}, call.formula_flops
        traits = (FORMULA,) if flops is not None else (call.digest,) if call.digest else ()
        return [
            CountedKernel("opaque", name, largest.dtype, shape, traffic, flops or 0, {}, traits)
        ]
    has_rule = family in _RULES and call.inputs and (call.outputs or family in _WITHOUT_RESULT)
    work = _RULES[family](call) if has_rule else _Work()
    traffic = {"plain": sum(sizes) if work.bytes is None else work.bytes}
    terms = {term: count for term, count in work.terms.items() if count}
    dtype = max(filter(_holds_numbers, every), key=lambda each: each.bytes, default=largest).dtype
    kernel = CountedKernel("aten", name, dtype, shape, traffic, 0, terms, work.traits)
    if name == "masked_fill" and not call.is_in_place:  # it fills a copy
        (copy,) = aten_kernels(OpCall("clone", call.inputs[:1], call.outputs, {}))
        return [replace(copy, traits=(*copy.traits, IMPLICIT)), kernel]
    return [kernel]


def _holds_numbers(operand: Operand) -> bool:
    """Tell an op's values from its indices and masks."""
    return "float" in operand.dtype


def _name(call: OpCall) -> str:
    if call.name == "sum" and _keeps_columns(call):
        return "column_sum"
    if "index_put" in call.name and call.arguments.get("accumulate"):
        return "index_put_accumulate"
    return call.name


def _keeps_columns(call: OpCall) -> bool:
    summed, rank = call.arguments.get("dim"), len(call.inputs[0].size)
    return bool(summed and rank) and all(axis % rank != rank - 1 for axis in summed or ())


def _elementwise(call: OpCall) -> _Work:
    """Tell the vectorised kernel from those that compute indices or switch on dtypes."""
    result = (call.outputs or call.inputs)[0]
    operands = [each for each in (*call.inputs, result) if each.size]
    terms = {_FUNCTIONS[call.name]: result.elements} if call.name in _FUNCTIONS else {}
    traits = []
    if any(_crosses(each, result) for each in operands):
        traits.append("transposed")
    elif not all(_is_dense(each) and _steps(each) == _steps(result) for each in operands):
        traits.append("strided")
    dtypes = [each for each in operands if each.dtype != "bool" or "copy" in call.name]
    if len({each.dtype for each in dtypes}) > 1:
        narrows = "copy" in call.name and result.itemsize < call.inputs[-1].itemsize
        traits.append("narrowing" if narrows and not traits else "casting")
    return _Work(terms, tuple(traits))


def _steps(operand: Operand) -> list[tuple[int, int]]:
    return [each for each in zip(operand.size, operand.stride, strict=True) if each[0] > 1]


def _is_dense(operand: Operand) -> bool:
    return sum((n - 1) * step for n, step in _steps(operand)) + 1 == operand.elements


def _crosses(operand: Operand, result: Operand) -> bool:
    """Return whether neighbours in the result come from far apart in the operand."""
    axis = result.inner_axis
    if axis is None or operand.size != result.size:
        return False
    return operand.stride[axis] > 2 and operand.inner_axis != axis


def _rows(elements: int, length: int, *traits: str) -> _Work:
    """Count an op on rows: each takes time to start, and a long one is a long chain."""
    return _Work({"row": elements // max(length, 1), "row length": length}, traits)


def _along(operand: Operand, axes: int | Sequence[int] | None) -> tuple[int, tuple[str, ...]]:
    """Return the length of the rows along some axes, and a trait if they cross the memory."""
    rank = len(operand.size)
    listed = [axes] if isinstance(axes, int) else axes or range(rank)
    chosen = {axis % rank for axis in listed} if rank else set()
    length = math.prod(operand.size[axis] for axis in chosen)
    return length, ("columns",) if operand.inner_axis not in (*chosen, None) else ()


def _reduction(call: OpCall) -> _Work:
    x = call.inputs[0]
    length, traits = _along(x, call.arguments.get("dim"))
    rows = x.elements // max(length, 1)
    if traits:
        chains = {"row length": min(length, _WARP_ROW), "partial sum": _partial_sums(rows, length)}
        return _Work(chains, (*traits, "long") if length > _WARP_ROW else traits)
    if length <= _WARP_ROW:
        return _rows(x.elements, length)
    return _Work({"row": rows, "row length": min(length, _LONGEST_CHAIN)}, ("long",))


def _partial_sums(columns: int, length: int) -> int:
    """Return how many partial sums one thread adds up, after blocks have shared long columns."""
    width = min(1 << (max(columns // _COLUMNS_OF_A_THREAD, 1).bit_length() - 1), _WARP)
    height = _THREADS_FOR_COLUMNS // width
    if length < height * _LONGEST_OWN_SUM:
        return length // height
    blocks_across = -(-columns // (width * _COLUMNS_OF_A_THREAD))
    return min(_RESIDENT_BLOCKS // blocks_across, length // (height * _SHORTEST_OWN_SUM)) // height


def _softmax(call: OpCall) -> _Work:
    """Count a softmax, whose kernel depends on whether a row fits a warp or shared memory."""
    x = call.inputs[0]
    length, traits = _along(x, call.arguments.get("dim", -1))
    rows = x.elements // max(length, 1)
    terms = {"row": rows, "row length": length, "exp": 0 if "log" in call.name else x.elements}
    if traits:
        return _Work(terms | {"row": 0}, traits)
    if length <= (_WARP_ROW if "backward" in call.name else 2 * _WARP_ROW):
        return _Work(terms | {"element": rows << (length - 1).bit_length()})
    return _Work(terms, ("long", "uncached") if length * x.itemsize > _SHARED_MEMORY else ("long",))


def _layer_norm(call: OpCall) -> _Work:
    x, rank = call.inputs[0], len(call.arguments.get("normalized_shape") or [1])
    terms = _rows(x.elements, math.prod(x.size[-rank:])).terms
    if "backward" in call.name and terms["row"] <= _LONGEST_CHAIN:
        terms["column length"] = terms["row"]  # for the gradients of the weight and the bias
    return _Work(terms)


def _fill(call: OpCall) -> _Work:
    return _Work({"element": (call.outputs or call.inputs)[0].elements})


def _layout(x: Operand) -> tuple[str, ...]:
    return ("channels_last",) if len(x.size) > 1 and x.inner_axis == 1 else ()


def _group_norm(call: OpCall) -> _Work:
    x = call.inputs[0]
    return _rows(x.elements, x.elements // max(x.size[0] * call.arguments.get("group", 1), 1))


def _batch_norm(call: OpCall) -> _Work:
    x = call.inputs[0]
    if not (call.arguments.get("training") or "backward" in call.name or "with_" in call.name):
        planes = 0 if _layout(x) else math.prod(x.size[:2])
        return _Work({"plane": planes}, (*_layout(x), "inference"))
    return _rows(x.elements, x.elements // max(x.size[1], 1), *_layout(x))


def _image(call: OpCall) -> _Work:
    x, result = call.inputs[0], call.outputs[0]
    window = math.prod(call.arguments.get("kernel_size") or [1])
    smaller = min(x.elements, result.elements)
    terms = {"window": smaller * window, "position": math.prod(result.size[2:])}
    return _Work(terms | {"plane": math.prod(x.size[:2])}, _layout(x))


def _loss(call: OpCall) -> _Work:
    """Count a loss that picks one element of each row. Its backward pass fills the rest."""
    rows = next((each.elements for each in call.inputs if each.dtype == "int64"), 1)
    written = total_bytes(*call.outputs)
    elements = call.outputs[0].elements if call.outputs else 1
    return _Work({"element": elements, "row": rows}, bytes=written + 16 * rows)


def _scan(call: OpCall) -> _Work:
    x = call.inputs[0]
    length, traits = _along(x, call.arguments.get("dim", -1))
    return _Work(traits=("flat",)) if length == x.elements else _rows(x.elements, length, *traits)


def _sort(call: OpCall) -> _Work:
    x = call.inputs[0]
    length, _ = _along(x, call.arguments.get("dim", -1))
    if length <= _LONGEST_SORT_IN_A_BLOCK:
        # A block sorts a whole tile, however short the row is.
        tile = next(each for each in (32, 128, 1024, 2048, 4096) if each >= length)
        rows = x.elements // max(length, 1)
        return _Work({"element": rows * tile, "row length": tile})
    return _Work(traits=("flat" if length == x.elements else "long",))


def _top_k(call: OpCall) -> _Work:
    x = call.inputs[0]
    length, _ = _along(x, call.arguments.get("dim", -1))
    rows = x.elements // max(length, 1)
    terms = {"row": rows, "chosen": call.outputs[0].elements if call.outputs else 0}
    return _Work(terms, ("long",) if length > _WARP_ROW else ())


def _gather(call: OpCall) -> _Work:
    table, index, result = call.inputs[0], call.inputs[-1], call.outputs[0]
    lookups = index.bytes // index.itemsize
    if result.elements > lookups:  # it moves whole rows, each with a block of its own
        return _Work({"element": result.elements, "row": lookups})
    missed = result.elements if table.bytes > _CACHED_BYTES else 0
    return _Work({"element": result.elements, "missed": missed}, ("scattered",))


def _scatter(call: OpCall) -> _Work:
    """Count the updates. Those that reach the same cache line wait for each other."""
    target, *others = call.inputs
    updates = max((each.elements for each in others), default=0)
    indices = [each for each in others if each.dtype in ("int64", "int32", "bool")]
    copied = 0 if call.is_in_place else 2 * target.bytes
    lines = -(-target.bytes // _CACHE_LINE)
    repeats = updates // max(target.elements, 1)
    terms = {
        "element": updates,
        "missed": updates if target.bytes > _CACHED_BYTES else 0,
        "retry": repeats * math.isqrt(updates) if repeats > 8 else 0,  # of a compare-and-swap
        "contended": updates // max(lines, 1),
        "repeated": repeats,
        "row": sum(each.bytes // each.itemsize for each in indices[:1]),
    }
    return _Work(terms, bytes=copied + 2 * updates * target.itemsize + total_bytes(*indices[:1]))


def _embedding_backward(call: OpCall) -> _Work:
    lookups, table = call.inputs[1].elements, call.outputs[0]
    terms = {"row": lookups, "repeated": lookups // max(table.size[0], 1)}
    return _Work(terms, ("sorted",) if lookups > 3072 else ())


def _embedding_bag(call: OpCall) -> _Work:
    """Count the rows that are looked up, and not the table."""
    first, lookups = call.inputs[0], call.inputs[1].elements
    # A sparse gradient has a row for each lookup, and is no operand.
    result = call.outputs[0] if call.outputs else first._replace(size=(lookups, *first.size[1:]))
    bags, table = (first, result) if "backward" in call.name else (result, first)
    elements = lookups * math.prod(first.size[1:])
    terms = {"element": elements, "row": lookups, "row length": lookups // max(bags.size[0], 1)}
    terms["bag element"] = bags.elements
    if "backward" in call.name:
        terms["touched element"] = _distinct(lookups, table.size[0]) * math.prod(first.size[1:])
    elif table.bytes > _CACHED_BYTES:
        terms["missed"] = elements
    read = min(elements * first.itemsize, first.bytes)
    return _Work(terms, bytes=read + result.bytes + call.inputs[1].bytes)


def _distinct(lookups: int, rows: int) -> int:
    """Return how many of a table's rows evenly spread lookups are expected to reach."""
    return round(rows * -math.expm1(-lookups / max(rows, 1)))


def _foreach(call: OpCall) -> _Work:
    """Count a list of tensors, of which a launch takes a limited number of chunks."""
    first = call.arguments.get("self")
    own = call.inputs[: len(first)] if isinstance(first, (list, tuple)) else call.inputs
    chunks = sum(-(-each.elements // _FOREACH_CHUNK) for each in own)
    launches = max(-(-chunks // _CHUNKS_IN_A_LAUNCH), -(-len(own) // 48))
    longest = min(max(each.elements for each in own or call.inputs), _FOREACH_CHUNK)
    elements = sum(each.elements for each in own)
    terms = {"element": elements, "launch": launches, "row length": launches * longest}
    return _Work(terms, ("adaptive",) if "_ada" in call.name else ())


def _recurrent(call: OpCall) -> _Work:
    """Count cuDNN's layers: a matmul over all inputs, and a small one at each time step."""
    x, given = call.inputs[0], call.arguments
    hidden, gates = given["hidden_size"], _GATES[given["mode"]]
    directions = 2 if given["bidirectional"] else 1
    tokens = x.elements // x.size[-1]
    steps = len(given["batch_sizes"]) or x.size[1 if given["batch_first"] else 0]
    passes = given["num_layers"] * directions
    inputs = directions * (x.size[-1] + (given["num_layers"] - 1) * directions * hidden)
    flops = 2 * tokens * gates * hidden * (inputs + passes * hidden)
    flops *= 2 if "backward" in call.name else 1
    terms = {"element": flops, "time step": passes * steps, "row length": passes * steps * hidden}
    weights = passes * steps * gates * hidden**2
    traits = ("unaligned",) if hidden * x.itemsize % ALIGNED else ()
    return _Work(terms, traits, (weights + 2 * passes * tokens * gates * hidden) * x.itemsize)


def _with_backward(rule: Callable[[OpCall], _Work], *families: str) -> dict[str, "_Rule"]:
    return {name: rule for family in families for name in (family, f"{family} backward")}


_Rule = Callable[[OpCall], _Work]
_RULES: dict[str, _Rule] = {
    "elementwise": _elementwise,
    **dict.fromkeys(("fill", "random"), _fill),
    **dict.fromkeys(("reduction", "indexed reduction", "logsumexp"), _reduction),
    **_with_backward(_softmax, "softmax"),
    "safe softmax": _softmax,
    **_with_backward(_layer_norm, "layer norm", "rms norm"),
    **_with_backward(_group_norm, "group norm"),
    **_with_backward(_batch_norm, "batch norm"),
    **_with_backward(_image, "max pool", "average pool", "nearest upsampling", "interpolation"),
    **_with_backward(_loss, "loss"),
    "scan": _scan,
    "sort": _sort,
    "top-k": _top_k,
    **dict.fromkeys(("gather", "index"), _gather),
    **dict.fromkeys(
        ("scatter", "index add", "atomic add", "atomic reduce", "sorted add"), _scatter
    ),
    "embedding backward": _embedding_backward,
    **_with_backward(_embedding_bag, "embedding bag"),
    **dict.fromkeys(("foreach", "foreach norm", "fused optimizer"), _foreach),
    **_with_backward(_recurrent, "recurrent"),
}
