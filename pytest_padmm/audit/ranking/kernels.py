"""Convert between the cost model's kernels and an audit's matmuls."""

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
from ...rules import strides
from ...rules.signature import Order, Signature
from ..rows import misalignment

MISALIGNED = "misaligned matmul"  # the name of that slow path


def total_us(kernels: Iterable[CountedKernel]) -> float:
    return sum(each.calls * each.estimated_us for each in kernels)


def assign_modules(step: Sequence[CountedKernel]) -> list[CountedKernel]:
    """Give each kernel with no module the innermost module that holds both of its neighbours.

    A gradient's matmul gets the module of the forward matmul with the same sizes.
    """
    forward = {tuple(sorted(each.shape)): each for each in step if has_token_rows(each)}
    assigned, before = list(step), ""
    for index, kernel in enumerate(step):
        same_sizes = forward.get(tuple(sorted(kernel.shape))) if kernel.kind == "matmul" else None
        if kernel.module:
            before = kernel.module
        elif same_sizes and kernel.phase == "backward":
            assigned[index] = replace(kernel, module=same_sizes.module, source=same_sizes.source)
        else:
            after = next((step[at].module for at in range(index, len(step)) if step[at].module), "")
            pairs = zip(before.split("."), after.split("."), strict=False)
            shared = itertools.takewhile(lambda names: names[0] == names[1], pairs)
            assigned[index] = replace(kernel, module=".".join(name for name, _ in shared))
    return assigned


def dense_operand(size: Sequence[int], dtype: str, order: Order = "contiguous") -> Operand:
    innermost_first = list(reversed(range(len(size))))
    if order == "transposed":
        innermost_first[:2] = reversed(innermost_first[:2])
    stride = strides.dense(size, innermost_first)
    return Operand(tuple(size), stride, dtype, estimate.itemsize(dtype))


def dense_operands(signature: Signature) -> tuple[Operand, Operand]:
    """Return a matmul's A and B, with no gaps in their strides."""
    (m, k, n), dtype, (left, right), batch = signature
    outer = () if batch is None else (batch,)
    return dense_operand((*outer, m, k), dtype, left), dense_operand((*outer, k, n), dtype, right)


def matmul_kernel(a: Operand, b: Operand, op: str, tf32: bool) -> CountedKernel:
    result = dense_operand((*a.size[:-1], b.size[-1]), a.dtype)
    (kernel,) = kernels_of(OpCall("mm", [a, b], [result], {}, (tf32, tf32)))
    return replace(kernel, op=op)


def kernel_for_signature(
    signature: Signature, rates: Rates, tf32: bool, **fields: object
) -> CountedKernel:
    """Make the kernel of a matmul by itself, with its estimate. Inductor may pad an odd one."""
    a, b = dense_operands(signature)
    kernel = matmul_kernel(a, b, "mm" if signature.batch is None else "bmm", tf32)
    if kernel.odd_size:
        m, k, n = misalignment(signature)
        copied = (a.bytes if m or k else 0) + (b.bytes if k or n else 0)
        kernel = replace(kernel, traits=("may_be_padded",), pad_bytes=2 * copied)
    return replace(kernel, estimated_us=estimate.time_us(kernel, rates), **fields)


def signature_of(matmul: CountedKernel) -> Signature:
    """Return a kernel's signature from before Inductor padded it."""
    batch, *sizes = matmul.shape
    odd = matmul.odd_size if "padded" in matmul.traits else 0
    m, k, n = (odd if odd and 0 < size - odd < 8 else size for size in sizes)
    orders: dict[str, Order] = {"n": "contiguous", "t": "transposed"}
    dtype = matmul.dtype.replace("tf32", "float32")
    layouts = tuple(orders[each] for each in matmul.layout)
    return Signature((m, k, n), dtype, layouts, batch if batch > 1 else None)


def has_token_rows(kernel: CountedKernel) -> bool:
    """Return whether a kernel is a matmul whose M counts tokens.

    A weight's gradient is not: its A is transposed.
    """
    return kernel.kind == "matmul" and kernel.phase == "forward" and kernel.layout[0] == "n"


def kernels_of_row(row: AuditedMatmul, kernels: Iterable[CountedKernel]) -> list[CountedKernel]:
    """Find the kernels of a row's sizes, and prefer those that also have its dtype and layouts."""
    padded = map(sum, zip(row.shape, row.padding or (0, 0, 0), strict=True))
    shape = (row.batch or 1, *padded)
    same_size = [each for each in kernels if each.kind == "matmul" and each.shape == shape]
    exact = [each for each in same_size if signature_of(each)[1:3] == (row.dtype, row.layouts)]
    return exact or same_size


def price_rows(
    rows: Iterable[AuditedMatmul], kernels: Sequence[CountedKernel], rates: Rates
) -> tuple[AuditedMatmul, ...]:
    """Give each row the time and the loss of its kernels, and sort the rows by loss."""
    by_batch, slow_paths = collections.defaultdict(list), SlowPaths((), rates)
    for each in kernels:
        by_batch[each.shape[0]].append(each)
    priced = []
    for row in rows:
        own = kernels_of_row(row, by_batch[row.batch or 1])
        if calls := sum(each.calls for each in own):
            share, wasted_us = row.count / calls, 0.0
            for kernel in own:
                path = slow_paths.of(kernel)
                if path and path.name == MISALIGNED:
                    wasted_us += kernel.calls * path.estimated_us * time_scale(kernel, rates)
            undecided = (each for each in own if "may_be_padded" in each.traits)
            row = replace(
                row,
                step_us=share * total_us(own),
                wasted_us=share * wasted_us,
                likely_padded=any(estimate.is_likely_padded(each, rates) for each in undecided),
            )
        priced.append(row)
    return tuple(sorted(priced, key=lambda row: (-(row.wasted_us or 0), -(row.step_us or 0))))


def time_scale(kernel: CountedKernel, rates: Rates) -> float:
    """Return a kernel's time over its estimate: 1, unless a trace or a timing gave the time."""
    return kernel.estimated_us / estimate.time_us(kernel, rates)
