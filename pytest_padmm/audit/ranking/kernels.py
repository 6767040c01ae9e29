"""The kernels that an audit ranks: from a matmul's signature, and back to a row of its table."""

import collections
import itertools
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ...cost.counts import CountedKernel
from ...cost.library_ops import OpCall, Operand, kernels_of
from ...cost.price import estimate
from ...cost.price.rates import Rates
from ...cost.price.slow_paths import SlowPaths
from ...gate.schema.audits import AuditedMatmul
from ...rules.signature import Order, Signature
from ..rows import misalignment


def placed(step: Sequence[CountedKernel]) -> list[CountedKernel]:
    """A kernel with no module goes to the innermost that holds the kernels on both sides of it.

    A gradient's matmul goes where the forward one of its sizes is.
    """
    forward = {tuple(sorted(each.shape)): each for each in step if has_token_rows(each)}
    found, before = list(step), ""
    for index, kernel in enumerate(step):
        twin = forward.get(tuple(sorted(kernel.shape))) if kernel.kind == "matmul" else None
        if kernel.module:
            before = kernel.module
        elif twin and kernel.phase == "backward":
            found[index] = replace(kernel, module=twin.module, source=twin.source)
        else:
            after = next((step[at].module for at in range(index, len(step)) if step[at].module), "")
            pairs = zip(before.split("."), after.split("."), strict=False)
            shared = itertools.takewhile(lambda names: names[0] == names[1], pairs)
            found[index] = replace(kernel, module=".".join(name for name, _ in shared))
    return found


def operand(size: Sequence[int], dtype: str, order: Order = "contiguous") -> Operand:
    stride = [1] * len(size)
    for axis in range(len(size) - 1, 0, -1):
        stride[axis - 1] = stride[axis] * size[axis]
    if order == "transposed":
        stride[-2:] = 1, size[-2]
    return Operand(tuple(size), tuple(stride), dtype, estimate.itemsize(dtype))


def of_signature(signature: Signature, rates: Rates, tf32: bool, **facts: object) -> CountedKernel:
    """A matmul by itself, with its estimate. Inductor may pad it, if it is misaligned."""
    (m, k, n), dtype, (left, right), batch = signature
    outer = () if batch is None else (batch,)
    a, b = operand((*outer, m, k), dtype, left), operand((*outer, k, n), dtype, right)
    result = operand((*outer, m, n), dtype)
    (kernel,) = kernels_of(OpCall("bmm" if outer else "mm", [a, b], [result], {}, (tf32, tf32)))
    if kernel.odd_size:
        odd = misalignment(signature)
        copied = a.bytes * any(odd[:2]) + b.bytes * any(odd[1:])
        kernel = replace(kernel, traits=("may_be_padded",), pad_bytes=2 * copied)
    return replace(kernel, estimated_us=estimate.time_us(kernel, rates), **facts)


def signature_of(matmul: CountedKernel) -> Signature:
    """As it was before Inductor padded it."""
    batch, *sizes = matmul.shape
    odd = matmul.odd_size if "padded" in matmul.traits else 0
    m, k, n = (odd if odd and 0 < size - odd < 8 else size for size in sizes)
    orders: dict[str, Order] = {"n": "contiguous", "t": "transposed"}
    dtype = matmul.dtype.replace("tf32", "float32")
    layouts = tuple(orders[each] for each in matmul.layout)
    return Signature((m, k, n), dtype, layouts, batch if batch > 1 else None)


def has_token_rows(kernel: CountedKernel) -> bool:
    """Whether it is a matmul whose M counts tokens. A weight's gradient has its A transposed."""
    return kernel.kind == "matmul" and kernel.phase == "forward" and kernel.layout[0] == "n"


def matching(row: AuditedMatmul, kernels: Iterable[CountedKernel]) -> list[CountedKernel]:
    padded = map(sum, zip(row.shape, row.padding or (0, 0, 0), strict=True))
    shape = (row.batch or 1, *padded)
    alike = [each for each in kernels if each.kind == "matmul" and each.shape == shape]
    return [each for each in alike if signature_of(each)[1:3] == row.signature[1:3]] or alike


def priced(
    rows: Iterable[AuditedMatmul], kernels: Sequence[CountedKernel], rates: Rates
) -> tuple[AuditedMatmul, ...]:
    """With the times of their kernels, by time to gain."""
    by_batch, paths = collections.defaultdict(list), SlowPaths((), rates)
    for each in kernels:
        by_batch[each.shape[0]].append(each)
    found = []
    for row in rows:
        own = matching(row, by_batch[row.batch or 1])
        if calls := sum(each.calls for each in own):
            share = row.count / calls
            time = sum(each.calls * each.estimated_us for each in own)
            wasted = sum(
                each.calls * path.estimated_us * pace(each, rates)
                for each in own
                if (path := paths.of(each)) and path.name == "misaligned matmul"
            )
            is_padded = any(
                "may_be_padded" in each.traits and estimate.is_likely_padded(each, rates)
                for each in own
            )
            row = replace(
                row, step_us=share * time, wasted_us=share * wasted, likely_padded=is_padded
            )
        found.append(row)
    return tuple(sorted(found, key=lambda row: (-(row.wasted_us or 0), -(row.step_us or 0))))


def pace(kernel: CountedKernel, rates: Rates) -> float:
    """Its time over its estimate: 1, unless a trace or a timing gave the time."""
    return kernel.estimated_us / estimate.time_us(kernel, rates)
