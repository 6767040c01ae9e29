"""The distinct matmuls of a run."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..gate.schema.audits import Audited
from ..inductor.capture.nodes import PADDED_OPS
from ..inductor.capture.records import Layout, Matmul
from ..inductor.pin import rewrite
from ..rules import plans
from ..rules.plans import Choice
from ..rules.signature import Signature


@dataclass(frozen=True)
class DistinctMatmul:
    """The first of the matmuls that have one signature."""

    signature: Signature
    first: Matmul
    count: int

    @property
    def can_be_padded(self) -> bool:
        return self.first.op in PADDED_OPS.values()

    @property
    def choice(self) -> Choice:
        """What it has now."""
        return self.first.pinned or plans.as_inductor(self.signature, self.first.padding)

    @property
    def leaks_strides(self) -> bool:
        """Whether Inductor returns it with padded strides, which a plan would copy to avoid."""
        moved = rewrite.moves_strides(self.choice, self.signature.batch is not None)
        return moved and self.first.exposed and not self.first.pinned

    @property
    def operands(self) -> tuple[Layout, ...]:
        """Inductor may have padded their strides, which can do as much as padding the matmul."""
        p = self.first
        if p.padded or not p.lowered_strides:
            return p.operands
        sizes = (size for size, _ in p.operands[-2:])
        return (*p.operands[:-2], *zip(sizes, p.lowered_strides, strict=True))

    def untimed(self) -> Audited:
        p, s = self.first, self.signature
        aligned = plans.aligned_shape(s, p.misalignment)
        left, right = s.layouts
        facts = p.source, p.phase, self.count, aligned, s.batch, p.padding, p.reason
        return Audited(p.op, s.shape, s.dtype, (left, right), *facts)


def grouped(counted: Iterable[tuple[Matmul, int]]) -> list[DistinctMatmul]:
    found: dict[tuple[Signature, bool], DistinctMatmul] = {}
    for matmul, count in counted:
        key = matmul.signature, matmul.op in PADDED_OPS.values()
        known = found.get(key) or DistinctMatmul(matmul.signature, matmul, 0)
        shown = replace(known.first, exposed=known.first.exposed or matmul.exposed)
        found[key] = DistinctMatmul(matmul.signature, shown, known.count + count)
    return list(found.values())


def is_misaligned(distinct: DistinctMatmul) -> bool:
    return any(distinct.first.misalignment) and min(distinct.signature.shape) > 0
