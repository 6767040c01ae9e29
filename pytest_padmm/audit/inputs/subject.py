"""A model that is ready to audit, however it was named."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ..ranking.layer_sizes import WeightMatrix


@dataclass
class StepCall:
    name: str
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    backward: bool
    output: Any = None  # set once it has run, for the next step to go on from


@dataclass(frozen=True)
class Subject:
    title: str
    models: Sequence[nn.Module]  # several, where a function calls them
    steps: Callable[[], Iterable[StepCall]]
    matrices: Sequence[WeightMatrix]
    repeats: Mapping[str, int] = field(default_factory=dict)  # how many layers one stands for
    settings: Mapping[int, str] = field(default_factory=dict)  # a config's key for a size
    notes: Sequence[str] = ()
    obstacle: str = ""  # why its steps are not to be compiled

    def stands_for(self, module: str) -> int:
        within = (n for path, n in self.repeats.items() if f"{module}.".startswith(f"{path}."))
        return next(within, 1)
