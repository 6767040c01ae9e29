"""A plan file. docs/reference.md describes the format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ...errors import BaselineError
from ...rules.plans import Choice, Order, Signature
from . import files
from .baselines import Record

FORMAT = 1
_Size = Annotated[int, Meta(ge=1)]
_Extra = Annotated[int, Meta(ge=0, le=1024)]


class Pin(Record, frozen=True):
    shape: tuple[_Size, _Size, _Size]
    dtype: Literal["float16", "bfloat16", "float32"]
    layouts: tuple[Order, Order]
    padding: tuple[_Extra, _Extra, _Extra]
    batch: _Size | None = None
    own_layout: bool = True

    @property
    def signature(self) -> Signature:
        return Signature(self.shape, self.dtype, self.layouts, self.batch)


class Plan(Record, frozen=True):
    format: int
    card: str
    torch: str
    products: tuple[Pin, ...]

    @property
    def choices(self) -> dict[Signature, Choice]:
        return {pin.signature: Choice(pin.padding, pin.own_layout) for pin in self.products}


def of(choices: Mapping[Signature, Choice], card: str, torch: str) -> Plan:
    fields = (signature._asdict() | choice._asdict() for signature, choice in choices.items())
    return Plan(FORMAT, card, torch, tuple(Pin(**each) for each in fields))


def read(path: Path) -> Plan:
    plan = files.load(path, Plan, FORMAT, "plan")
    seen = set()
    for pin in plan.products:
        if pin.signature in seen:
            raise BaselineError(f"cannot read the plan {path}: {pin.signature} stands twice")
        seen.add(pin.signature)
    return plan


def write(path: Path, plan: Plan) -> None:
    files.save(path, files.encoded(plan), "plan")
