"""A plan file. docs/reference.md describes the format."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from ...errors import BaselineError
from ...rules.plans import Choice, Form, SizeRange, Treatment
from ...rules.signature import Order, Signature
from ...rules.size_ranges import overlapping
from . import files
from .baselines import Record

FORMAT = 1
_SIZES: tuple[Literal["m", "k", "n"], ...] = ("m", "k", "n")
_Length = Annotated[int, Meta(ge=1)]
_Extra = Annotated[int, Meta(ge=0, le=1024)]


class PinRange(Record, frozen=True):
    size: Literal["m", "k", "n"]
    low: _Length = 1
    high: _Length | None = None

    @property
    def span(self) -> SizeRange:
        return SizeRange(_SIZES.index(self.size), self.low, self.high)


class Pin(Record, frozen=True):
    shape: tuple[_Length, _Length, _Length]
    dtype: Literal["float16", "bfloat16", "float32"]
    layouts: tuple[Order, Order]
    padding: tuple[_Extra, _Extra, _Extra]
    batch: _Length | None = None
    own_layout: bool = True
    form: Form = "padded"
    range: PinRange | None = None

    def __post_init__(self) -> None:
        if self.form == "split" and any(self.padding[:2]):
            raise ValueError(f"{self.signature} is split, so only its N can be padded")
        if span := self.treatment.range:
            if not span.low <= self.shape[span.dim] <= (span.high or math.inf):
                raise ValueError(f"{self.signature} lies outside its own range")
            if self.padding[span.dim]:
                raise ValueError(f"{self.signature} pads the size that has a range")

    @property
    def treatment(self) -> Treatment:
        span = self.range.span if self.range else None
        return Treatment(Choice(self.padding, self.own_layout), self.form, span)

    @property
    def signature(self) -> Signature:
        return Signature(self.shape, self.dtype, self.layouts, self.batch)


class Plan(Record, frozen=True):
    format: int
    gpu: str = field(name="card")
    torch: str
    matmuls: tuple[Pin, ...] = field(name="products")

    @property
    def choices(self) -> dict[Signature, Choice]:
        return {pin.signature: pin.treatment.choice for pin in self.matmuls}

    @property
    def treatments(self) -> dict[Signature, Treatment]:
        return {pin.signature: pin.treatment for pin in self.matmuls}


def of(entries: Mapping[Signature, Choice | Treatment], gpu: str, torch: str) -> Plan:
    pins = []
    for signature, entry in entries.items():
        choice, form, span = entry if isinstance(entry, Treatment) else Treatment(entry)
        stored = span and PinRange(_SIZES[span.dim], span.low, span.high)
        pins.append(Pin(**signature._asdict(), **choice._asdict(), form=form, range=stored))
    return Plan(FORMAT, gpu, torch, tuple(pins))


def read(path: Path) -> Plan:
    plan = files.load(path, Plan, FORMAT, "plan")
    seen = set()
    for pin in plan.matmuls:
        if pin.signature in seen:
            raise BaselineError(f"cannot read the plan {path}: {pin.signature} stands twice")
        seen.add(pin.signature)
    ranged = {pin.signature: pin.range.span for pin in plan.matmuls if pin.range}
    if pair := overlapping(ranged):
        raise BaselineError(
            f"cannot read the plan {path}: the ranges of {pair[0]} and {pair[1]} overlap"
        )
    return plan


def write(path: Path, plan: Plan) -> None:
    files.save(path, files.encoded(plan), "plan")
