"""What the `padding_baseline` fixture returns."""

import msgspec

from ..gate import decisions
from ..gate.records import Buffer, Decision, Padding
from ..gate.results import Status
from ..inductor.records import PaddedBuffer, Product
from ..report import messages
from ..rules.operands import dtype_name
from ..run import Run
from .ledger import Ledger


class PaddingBaseline:
    def __init__(self, ledger: Ledger | None) -> None:
        self._ledger = ledger

    def check(self, run: Run, *, name: str | None = None) -> None:
        """Compare with the stored decisions. A change fails the test when its body ends."""
        __tracebackhide__ = True
        if not isinstance(run, Run):
            raise TypeError(f"expected what `inductor` returns, got {type(run).__name__}")
        if (ledger := self._ledger) is None:
            return
        name = ledger.open_check("padding", name)
        now = padding_of(run)
        stored = ledger.stored("padding", name)
        if stored is None and ledger.recording:
            products = tuple(msgspec.structs.replace(p, source=None) for p in now.products)
            ledger.record("padding", name, Padding(products, now.buffers))
        elif stored is None:
            ledger.note_missing("padding", name)
        else:
            found = decisions.compare(stored.record, now)
            if found.products or found.buffers or found.candidates:
                text = messages.padding_changes(found, stored.torch, ledger.versions.torch)
                ledger.note("padding", name, "changed", text)
            else:
                timed = [messages.unstable_decisions(found), messages.new_winners(found)]
                text = "\n".join(filter(None, timed))
                status: Status = "unstable" if found.unstable else "new winner" if text else "same"
                ledger.note("padding", name, status, text)


def padding_of(run: Run) -> Padding:
    products = tuple(_decision(product, run.target.lowers) for product in run.products)
    return Padding(products, tuple(map(_buffer, run.padded_buffers)))


def _decision(product: Product, lowered: bool) -> Decision:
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
        candidates=tuple(map(str, product.candidates)) if lowered else None,
        winner=str(product.winner) if product.winner and len(product.candidates) > 1 else None,
    )


def _buffer(buffer: PaddedBuffer) -> Buffer:
    dtype = dtype_name(buffer.dtype)
    return Buffer(buffer.size, buffer.stride, buffer.unpadded_stride, dtype, buffer.phase)
