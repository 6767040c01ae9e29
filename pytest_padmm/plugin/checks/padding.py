"""A run's padding decisions, as the record that a baseline stores."""

from ...codecheck.listing import outline
from ...gate.schema.baselines import Buffer, Decision, Padding
from ...harness.run import Run
from ...inductor.capture.records import Graph, PaddedBuffer, Product
from ...rules.operands import dtype_name

_LONGEST_OUTLINE = 30


def padding_of(run: Run) -> Padding:
    if not run.target.lowers:
        raise ValueError("a baseline holds what lowering decides, which this target leaves out")
    return padding_of_graphs(run.graphs)


def padding_of_graphs(graphs: list[Graph]) -> Padding:
    steps = [step for graph in graphs for step in outline(graph.code)]
    return Padding(
        tuple(decision_of(product) for graph in graphs for product in graph.products),
        tuple(_buffer(buffer) for graph in graphs for buffer in graph.padded_buffers),
        tuple(steps) if len(steps) <= _LONGEST_OUTLINE else (),
    )


def decision_of(product: Product) -> Decision:
    return Decision(
        op=product.op,
        shape=product.shape,
        dtype=dtype_name(product.dtype),
        phase=product.phase,
        padding=product.padding,
        misalignment=product.misalignment,
        reason=product.reason,
        batch=product.batch,
        dynamic=product.dynamic,
        timings_ms=product.timings,
        multiplier=product.multiplier,
        source=product.source,
        candidates=tuple(map(str, product.candidates)),
        winner=str(product.winner) if product.winner and len(product.candidates) > 1 else None,
    )


def _buffer(buffer: PaddedBuffer) -> Buffer:
    dtype = dtype_name(buffer.dtype)
    return Buffer(buffer.size, buffer.stride, buffer.unpadded_stride, dtype, buffer.phase)
