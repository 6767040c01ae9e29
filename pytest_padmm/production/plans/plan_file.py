"""Read and write a plan, whose format is in docs/reference.md. Nothing here imports torch."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec import field

from ... import files
from ...errors import BaselineError
from ...files import Record
from ...rules.plans import Length, Treatment
from ...rules.signature import Order, Signature
from .size_ranges import find_overlap

FORMAT = 1


class PlanEntry(Treatment, frozen=True, kw_only=True):
    """A treatment, and the matmuls that get it."""

    shape: tuple[Length, Length, Length]
    dtype: Literal["float16", "bfloat16", "float32"]
    layouts: tuple[Order, Order]
    batch: Length | None = None

    def __post_init__(self) -> None:
        if self.form == "split" and any(self.padding[:2]):
            raise ValueError(f"{self.signature} is split, so only its N can be padded")
        if span := self.range:
            if not span.low <= self.shape[span.dim] <= (span.high or math.inf):
                raise ValueError(f"{self.signature} lies outside its own range")
            if self.padding[span.dim]:
                raise ValueError(f"{self.signature} pads the size that has a range")

    @property
    def signature(self) -> Signature:
        return Signature(self.shape, self.dtype, self.layouts, self.batch)


class Plan(Record, frozen=True):
    format: int
    gpu: str = field(name="card")
    torch: str
    matmuls: tuple[PlanEntry, ...] = field(name="products")

    @property
    def treatments(self) -> dict[Signature, Treatment]:
        return {entry.signature: entry for entry in self.matmuls}


def of(treatments: Mapping[Signature, Treatment], gpu: str, torch: str) -> Plan:
    entries = (
        PlanEntry(each.padding, each.form, each.own_layout, each.range, **signature._asdict())
        for signature, each in treatments.items()
    )
    return Plan(FORMAT, gpu, torch, tuple(entries))


def read(path: Path) -> Plan:
    plan = files.load(path, Plan, FORMAT, "plan")
    seen = set()
    for entry in plan.matmuls:
        if entry.signature in seen:
            raise BaselineError(f"cannot read the plan {path}: {entry.signature} stands twice")
        seen.add(entry.signature)
    if pair := find_overlap({each.signature: each.range for each in plan.matmuls if each.range}):
        raise BaselineError(
            f"cannot read the plan {path}: the ranges of {pair[0]} and {pair[1]} overlap"
        )
    return plan


def write(path: Path, plan: Plan) -> None:
    files.save(path, files.encoded(plan), "plan")
