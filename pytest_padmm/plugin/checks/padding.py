"""Convert a run's padding decisions to the record that a baseline stores."""

from ...codecheck.listing import outline
from ...gate.schema.baselines import Buffer, Decision, Padding
from ...matmuls.records import Graph, Matmul, PaddedBuffer
from ...rules.matmul_ops import TRACKED_OPS
from ...rules.operands import dtype_name
from ...run.run import Run

_LONGEST_OUTLINE = 30


def padding_of(run: Run) -> Padding:
    if not run.target.lowers:
        raise ValueError("a baseline holds what lowering decides, which this target leaves out")
    return padding_of_graphs(run.graphs)


def padding_of_graphs(graphs: list[Graph]) -> Padding:
    steps = [step for graph in graphs for step in outline(graph.code)]
    return Padding(
        tuple(decision_of(matmul) for graph in graphs for matmul in graph.matmuls),
        tuple(_buffer(buffer) for graph in graphs for buffer in graph.padded_buffers),
        tuple(steps) if len(steps) <= _LONGEST_OUTLINE else (),
        every_kind=True,
    )


def tracked_matmuls(run: Run) -> list[Matmul]:
    """Return the matmuls that a latency's `outcome` covers."""
    return [each for each in run.matmuls if each.op in TRACKED_OPS]


def decision_of(matmul: Matmul) -> Decision:
    return Decision(
        op=matmul.op,
        shape=matmul.shape,
        dtype=dtype_name(matmul.dtype),
        phase=matmul.phase,
        padding=matmul.padding,
        misalignment=matmul.misalignment,
        reason=matmul.reason,
        batch=matmul.batch,
        dynamic=matmul.dynamic,
        timings_ms=matmul.timings,
        multiplier=matmul.multiplier,
        source=matmul.source,
        candidates=tuple(map(str, matmul.candidates)),
        winner=str(matmul.winner) if matmul.winner and len(matmul.candidates) > 1 else None,
        launches_ms=matmul.launches,
    )


def _buffer(buffer: PaddedBuffer) -> Buffer:
    dtype = dtype_name(buffer.dtype)
    return Buffer(buffer.size, buffer.stride, buffer.unpadded_stride, dtype, buffer.phase)
