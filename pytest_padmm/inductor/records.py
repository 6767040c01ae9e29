"""What Inductor decided."""

from dataclasses import dataclass
from typing import Literal

import torch

from ..rules import policy

Phase = Literal["forward", "backward"]
Dims = tuple[int, int, int]
Timings = tuple[float, float]


@dataclass(frozen=True)
class Trial:
    """A variant that Inductor timed to decide on a product."""

    side: str  # "plain" or "padded"
    products: tuple[Dims, ...]
    pads: int  # how many operands it copies in order to pad them


@dataclass(frozen=True)
class Product:
    """One matrix product. Triples are (m, k, n)."""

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

    @property
    def padded(self) -> bool:
        return any(self.padding)

    @property
    def unstable(self) -> bool:
        """Whether timing noise could turn the decision around."""
        if self.timings is None:
            return False
        return policy.within_noise(policy.margin(self.timings, self.multiplier))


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
    products: tuple[Product, ...]
    padded_buffers: tuple[PaddedBuffer, ...] = ()
    code: str = ""
    considered_stride_padding: bool = False
    guessed_backend: bool = False  # whether made-up timings chose between ATen and a template
