"""`CheckKind`: how one kind of check is stored and tracked."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from ..schema.results import TestResult

R = TypeVar("R")  # what a baseline holds of one check


class Context(NamedTuple):
    """What comparing two records of a check needs to know beside them."""

    name: str
    threshold: float  # percent
    torches: tuple[str, str]  # the versions, then and now


class Reading(NamedTuple):
    """One value for asv. Its history goes on while `subject` stays the same."""

    measure: str
    check: str
    value: float | list[float]  # a list holds samples
    subject: str = ""


@dataclass(frozen=True)
class CheckKind(Generic[R]):
    name: str  # also its key in a baseline's entry
    # The record as a baseline holds it, or None if it is not fit to be one.
    storable: Callable[[R], R | None]
    also_finds: tuple[str, ...] = ()  # kinds of finding that it gives beside its own
    is_timed: bool = False  # it needs a GPU, and may reach no verdict
    units: Mapping[str, str] = field(default_factory=dict)  # of its measures in asv
    readings: Callable[[TestResult], Iterable[Reading]] = lambda result: ()

    @property
    def topics(self) -> tuple[str, ...]:
        return self.name, *self.also_finds
