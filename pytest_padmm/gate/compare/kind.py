"""Describe how a kind of check is stored, and what asv tracks of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from ..schema.results import TestResult

R = TypeVar("R")  # what a baseline holds of one check


class Context(NamedTuple):
    """The settings for comparing two records of a check."""

    name: str
    threshold: float  # percent
    torches: tuple[str, str]  # the baseline's version of torch, and this run's


class Reading(NamedTuple):
    """A value for asv. Its history continues while `subject` stays the same."""

    measure: str
    check: str
    value: float | list[float]  # a list holds samples
    subject: str = ""


@dataclass(frozen=True)
class CheckKind(Generic[R]):
    name: str  # also its key in a baseline's entry
    # Returns the record in its stored form, or None if it must not become a baseline.
    storable: Callable[[R], R | None]
    also_finds: tuple[str, ...] = ()  # other values of `Finding.kind` that it produces
    is_timed: bool = False  # it needs a GPU, and may reach no verdict
    units: Mapping[str, str] = field(default_factory=dict)  # by the name of each measure in asv
    readings: Callable[[TestResult], Iterable[Reading]] = lambda result: ()

    @property
    def topics(self) -> tuple[str, ...]:
        """Every `Finding.kind` that this kind of check produces."""
        return self.name, *self.also_finds
