"""The distinct products of a run."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..gate.schema.audits import Audited
from ..inductor.capture.records import Layout, Product
from ..inductor.pin import rewrite
from ..rules import plans
from ..rules.operands import dtype_name
from ..rules.plans import Choice, Signature


@dataclass(frozen=True)
class Subject:
    """The first of the products that have one signature."""

    signature: Signature
    product: Product
    count: int

    @property
    def choice(self) -> Choice:
        """What it has now."""
        return self.product.pinned or plans.as_inductor(self.signature, self.product.padding)

    @property
    def leaks_strides(self) -> bool:
        """Whether Inductor returns it with padded strides, which a plan would copy to avoid."""
        moved = rewrite.moves_strides(self.choice, self.signature.batch is not None)
        return moved and self.product.exposed and not self.product.pinned

    @property
    def operands(self) -> tuple[Layout, ...]:
        """Inductor may have padded their strides, which can do as much as padding the product."""
        p = self.product
        if p.padded or not p.lowered_strides:
            return p.operands
        sizes = (size for size, _ in p.operands[-2:])
        return (*p.operands[:-2], *zip(sizes, p.lowered_strides, strict=True))

    def untimed(self) -> Audited:
        p, s = self.product, self.signature
        aligned = plans.aligned_shape(s, p.misalignment)
        facts = p.source, p.phase, self.count, aligned, s.batch, p.padding, p.reason
        return Audited(p.op, s.shape, s.dtype, s.layouts, *facts)


def distinct(counted: Iterable[tuple[Product, int]]) -> list[Subject]:
    subjects: dict[Signature, Subject] = {}
    for product, count in counted:
        matrices = product.operands[1:] if product.op == "addmm" else product.operands[:2]
        left, right = (plans.order(stride) for _, stride in matrices)
        key = Signature(product.shape, dtype_name(product.dtype), (left, right), product.batch)
        first = subjects.get(key) or Subject(key, product, 0)
        shown = replace(first.product, exposed=first.product.exposed or product.exposed)
        subjects[key] = Subject(key, shown, first.count + count)
    return list(subjects.values())


def is_misaligned(subject: Subject) -> bool:
    return any(subject.product.misalignment) and min(subject.signature.shape) > 0
