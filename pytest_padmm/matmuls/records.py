"""The records of Inductor's decisions on a graph, its matmuls and its buffers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from ..rules import plans, policy
from ..rules.matmul_ops import PADDED_OPS
from ..rules.operands import dtype_name
from ..rules.plans import Treatment
from ..rules.shapes import Dims as Dims
from ..rules.signature import Order, Signature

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
    """A way to compute a matmul. Only a Triton template has more than a name."""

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
        """Describe the candidate. Baselines store this text, so it must not change."""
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
    """A matmul, and what Inductor did with it. Triples are (m, k, n)."""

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
    timings: Timings | None = None
    multiplier: float = policy.DEFAULT_MULTIPLIER
    trials: tuple[Trial, ...] = ()
    free_padding: tuple[bool, bool] | None = None
    operands: tuple[Layout, ...] = ()  # as traced, with the bias first
    candidates: tuple[Candidate, ...] = ()  # none if it was not lowered as a matmul of its own
    winner: Candidate | None = None  # unknown where a simulated GPU has several
    lowered_strides: tuple[tuple[int, ...], ...] = ()  # of its two matrices, where they are known
    exposed: bool = False  # the strides of its result reach the caller, or an op that reads them
    pinned: Treatment | None = None
    layouts: tuple[Order, ...] = ()  # of its two matrices, as traced
    launches: Timings | None = None  # the host's time to launch each timed variant, in ms
    calls: int = 1  # how often one call of the function runs it

    @property
    def signature(self) -> Signature:
        """The shape, dtype and layouts as traced, before any padding."""
        return Signature(self.shape, dtype_name(self.traced_dtype), self.layouts, self.batch)

    @property
    def backend(self) -> Backend | None:
        """The winner's backend, or else the one that all candidates share."""
        backends = {each.backend for each in ([self.winner] if self.winner else self.candidates)}
        return backends.pop() if len(backends) == 1 else None

    @property
    def padded(self) -> bool:
        return any(self.padding)

    @property
    def can_be_padded(self) -> bool:
        return self.op in PADDED_OPS

    @property
    def treatment(self) -> Treatment:
        """The padding that it has now, from a plan or from Inductor."""
        return self.pinned or plans.inductor_treatment(self.signature, self.padding)

    @property
    def lowered_operands(self) -> tuple[Layout, ...]:
        """The operands with the strides that Inductor gave them, which may be padded."""
        if self.padded or not self.lowered_strides:
            return self.operands
        sizes = (size for size, _ in self.operands[-2:])
        return (*self.operands[:-2], *zip(sizes, self.lowered_strides, strict=True))

    @property
    def unstable(self) -> bool:
        """True if timing noise could reverse the decision."""
        return self.timings is not None and policy.is_unstable(self.timings, self.multiplier)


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
    """A graph that Inductor lowered."""

    phase: Phase
    matmuls: tuple[Matmul, ...]
    padded_buffers: tuple[PaddedBuffer, ...] = ()
    code: str = ""
    considered_stride_padding: bool = False
    guessed_backend: bool = False  # simulated timings chose between ATen and a template
    trace: int = 0  # which of the run's Dynamo graphs it comes from
