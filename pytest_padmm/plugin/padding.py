"""What the `padding_baseline` fixture returns."""

from collections.abc import Callable

from ..checks.listing import outline
from ..gate.acceptance import storable
from ..gate.records import Buffer, Decision, Padding
from ..inductor.records import Graph, PaddedBuffer, Product
from ..report import findings
from ..rules.operands import dtype_name
from ..run import Run
from .ledger import Ledger

_LONGEST_OUTLINE = 30


class PaddingBaseline:
    def __init__(self, ledger: Ledger | None) -> None:
        self._ledger = ledger

    def check(self, run: Run, *, name: str | None = None) -> None:
        """Compare with the stored decisions. A change fails the test when its body ends."""
        __tracebackhide__ = True
        if not isinstance(run, Run):
            raise TypeError(f"expected what `inductor` returns, got {type(run).__name__}")
        self._check(lambda: padding_of(run), name, run)

    def check_graphs(self, graphs: list[Graph], name: str) -> None:
        self._check(lambda: _padding(graphs), name, None)

    def _check(self, observe: Callable[[], Padding], name: str | None, run: Run | None) -> None:
        __tracebackhide__ = True
        if (ledger := self._ledger) is None:
            return
        name = ledger.open_check("padding", name)
        ledger.note_inputs("padding", name, run)
        ledger.observe("padding", name, now := observe())
        stored = ledger.stored("padding", name)
        if stored is None and ledger.recording:
            ledger.record("padding", name, storable(now))
        elif stored is None:
            ledger.note_missing("padding", name)
        else:
            torches = (stored.torch, ledger.versions.torch)
            ledger.add(findings.of_padding(name, stored.record, now, *torches))


def padding_of(run: Run) -> Padding:
    if not run.target.lowers:
        raise ValueError("a baseline holds what lowering decides, which this target leaves out")
    return _padding(run.graphs)


def _padding(graphs: list[Graph]) -> Padding:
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
