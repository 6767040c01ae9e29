"""What Inductor decided."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from ...rules import policy
from ...rules.operands import dtype_name
from ...rules.plans import Choice
from ...rules.shapes import Dims as Dims
from ...rules.signature import Order, Signature

Phase = Literal["forward", "backward"]
Backend = Literal["aten", "template", "persistent", "other"]
Layout = tuple[tuple[int, ...], tuple[int, ...]]  # size and stride
Timings = tuple[float, float]


@dataclass(frozen=True)
class Trial:
    """A variant that Inductor timed to decide on a matmul."""

    side: str  # "plain" or "padded"
    matmuls: tuple[Dims, ...]
    pads: int  # how many operands it copies in order to pad them


@dataclass(frozen=True)
class Candidate:
    """One way to compute a matmul. Only a Triton template has more than a name."""

    backend: Backend
    name: str
    tile: Dims | None = None  # BLOCK_M, BLOCK_K and BLOCK_N
    stages: int | None = None
    warps: int | None = None
    even_k: bool | None = None
    allow_tf32: bool | None = None
    accumulator: str | None = None
    grid: Dims | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)  # its other constants

    def __str__(self) -> str:
        """Baselines store this text."""
        if self.tile is None or self.grid is None:
            return f"{self.backend} {self.name}"
        tile, grid = ("x".join(map(str, triple)) for triple in (self.tile, self.grid))
        flags = {"EVEN_K": self.even_k, "ALLOW_TF32": self.allow_tf32}
        return ", ".join(
            [
                f"{self.backend} {self.name}: tile {tile}",
                f"{self.stages} stages, {self.warps} warps, {self.accumulator} sums, grid {grid}",
                *(name for name, is_set in flags.items() if is_set),
            ]
        )


@dataclass(frozen=True)
class Matmul:
    """One matmul. Triples are (m, k, n)."""

    op: str
    shape: Dims
    batch: int | None
    dtype: torch.dtype
    traced_dtype: torch.dtype  # before padding, which must not change it
    padding: Dims
    misalignment: Dims
    reason: str
    phase: Phase
    source: str
    dynamic: tuple[str, ...]
    timings: Timings | None
    multiplier: float
    trials: tuple[Trial, ...]
    free_padding: tuple[bool, bool] | None
    operands: tuple[Layout, ...] = ()  # as traced, with the bias first
    candidates: tuple[Candidate, ...] = ()  # none if it was not lowered as a matmul of its own
    winner: Candidate | None = None  # unknown where a simulated GPU has several
    lowered_strides: tuple[tuple[int, ...], ...] = ()  # of its two matrices, where they are known
    exposed: bool = False  # the strides of its result reach the caller, or an op that reads them
    pinned: Choice | None = None
    layouts: tuple[Order, ...] = ()  # of its two matrices, as traced
    launches: Timings | None = None  # the host's time to launch each timed variant, in ms

    @property
    def signature(self) -> Signature:
        """As it was traced."""
        return Signature(self.shape, dtype_name(self.traced_dtype), self.layouts, self.batch)

    @property
    def backend(self) -> Backend | None:
        """The winner's, or the one that all candidates share."""
        backends = {each.backend for each in ([self.winner] if self.winner else self.candidates)}
        return backends.pop() if len(backends) == 1 else None

    @property
    def padded(self) -> bool:
        return any(self.padding)

    @property
    def unstable(self) -> bool:
        """Whether timing noise could turn the decision around."""
        return self.timings is not None and policy.is_unstable(self.timings, self.multiplier)


Product = Matmul  # the name that it was released with


@dataclass(frozen=True)
class PaddedBuffer:
    """A buffer whose strides were padded. A symbolic size or stride has its example value."""

    name: str
    size: tuple[int, ...]
    stride: tuple[int, ...]
    unpadded_stride: tuple[int, ...]
    dtype: torch.dtype
    phase: Phase


@dataclass(frozen=True)
class Graph:
    """One graph that Inductor lowered."""

    phase: Phase
    matmuls: tuple[Matmul, ...]
    padded_buffers: tuple[PaddedBuffer, ...] = ()
    code: str = ""
    considered_stride_padding: bool = False
    guessed_backend: bool = False  # whether made-up timings chose between ATen and a template
    trace: int = 0  # which of the run's Dynamo graphs it comes from
