"""A model that is ready to audit, whether it came from a config or from a function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ...rules.operands import dtype_name
from ...rules.signature import Signature
from ..ranking.layer_sizes import WeightMatrix


@dataclass
class StepCall:
    name: str
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    backward: bool
    output: Any = None  # set once it has run, for the next step to continue from


@dataclass(frozen=True)
class Subject:
    title: str
    models: Sequence[nn.Module]  # several, where a function calls them
    steps: Callable[[], Iterable[StepCall]]
    matrices: Sequence[WeightMatrix]
    repeats: Mapping[str, int] = field(default_factory=dict)  # how many each kept layer represents
    config_keys: Mapping[int, str] = field(default_factory=dict)  # the key that sets each size
    notes: Sequence[str] = ()
    obstacle: str = ""  # why its steps cannot be compiled

    def repeats_of(self, module: str) -> int:
        """Return how many modules of the whole model a module of the shortened one represents."""
        within = (n for path, n in self.repeats.items() if f"{module}.".startswith(f"{path}."))
        return next(within, 1)

    def linear_signature(self, tokens: int, features: tuple[int, int]) -> Signature:
        """Return the matmul of a linear layer, in the model's dtype."""
        dtype = dtype_name(next(self.models[0].parameters()).dtype)
        return Signature((tokens, *features), dtype, ("contiguous", "transposed"))
