"""A plan file. docs/reference.md describes the format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from ...errors import BaselineError
from ...rules.plans import Choice
from ...rules.signature import Order, Signature
from . import files
from .baselines import Record

FORMAT = 1
_Length = Annotated[int, Meta(ge=1)]
_Extra = Annotated[int, Meta(ge=0, le=1024)]


class Pin(Record, frozen=True):
    shape: tuple[_Length, _Length, _Length]
    dtype: Literal["float16", "bfloat16", "float32"]
    layouts: tuple[Order, Order]
    padding: tuple[_Extra, _Extra, _Extra]
    batch: _Length | None = None
    own_layout: bool = True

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
        return {pin.signature: Choice(pin.padding, pin.own_layout) for pin in self.matmuls}


def of(choices: Mapping[Signature, Choice], gpu: str, torch: str) -> Plan:
    fields = (signature._asdict() | choice._asdict() for signature, choice in choices.items())
    return Plan(FORMAT, gpu, torch, tuple(Pin(**each) for each in fields))


def read(path: Path) -> Plan:
    plan = files.load(path, Plan, FORMAT, "plan")
    seen = set()
    for pin in plan.matmuls:
        if pin.signature in seen:
            raise BaselineError(f"cannot read the plan {path}: {pin.signature} stands twice")
        seen.add(pin.signature)
    return plan


def write(path: Path, plan: Plan) -> None:
    files.save(path, files.encoded(plan), "plan")
