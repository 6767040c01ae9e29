"""The records of a baseline file. docs/reference.md describes the format."""

from typing import Annotated, Any

from msgspec import Meta, field
from msgspec.structs import replace

from ...cost.counts import Counts
from ...cost.price.rates import Rates
from ...files import Record
from ...rules import policy, releases
from ...rules.shapes import Dims as Dims
from ...rules.signature import Signature

FORMAT = 1

Time = Annotated[float, Meta(gt=0, lt=1e15)]
Amount = Annotated[float, Meta(ge=0, lt=1e15)]
ModuleName = Annotated[str, Meta(pattern=r"^[^\x00]+\Z")]


class Decision(Record, frozen=True):
    """Inductor's decisions on one matmul."""

    op: str
    shape: Dims
    dtype: str
    phase: str
    padding: Dims
    misalignment: Dims
    reason: str
    batch: int | None = None
    dynamic: tuple[str, ...] = ()
    timings_ms: tuple[Time, Time] | None = None
    multiplier: Time = policy.DEFAULT_MULTIPLIER
    source: str | None = None  # shown in failures, and never stored: lines move
    candidates: tuple[str, ...] | None = None  # None where they were not recorded
    winner: str | None = None  # a result of timing, so a change is shown and does not fail
    launches_ms: tuple[Amount, Amount] | None = None  # the host's time for each timed variant

    @property
    def signature(self) -> Signature:
        return Signature(self.shape, self.dtype, (), self.batch)


class Buffer(Record, frozen=True):
    """A buffer with padded strides."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    unpadded_stride: tuple[int, ...]
    dtype: str
    phase: str


class Padding(Record, frozen=True):
    matmuls: tuple[Decision, ...] = field(name="products")
    buffers: tuple[Buffer, ...]
    outline: tuple[str, ...] = ()  # the generated code in brief, if short, to show beside a change
    every_kind: bool = False  # False only in records of the first release
    only_ops: tuple[str, ...] = ()  # if any, matmuls of other ops were not recorded


class Control(Record, frozen=True):
    """The machine's speed on fixed workloads at the time that a latency was measured."""

    matmul_us: Time
    copy_us: Time
    host_us: Time
    matmul_mhz: Time | None = None
    sm_mhz: int | None = None
    memory_mhz: int | None = None
    gpu: str | None = None  # tells one GPU from another of its model


class StoredStreaming(Record, frozen=True):
    """The part of a latency that library matmuls spend streaming a matrix from memory."""

    calls: str  # a digest of their kernels, sizes and dtypes
    time_us: Amount
    rest_us: tuple[Amount, Amount]  # the interval of all the other time


class Latency(Record, frozen=True):
    """A function's time, with the padding decisions (`outcome`) that it was measured under."""

    method: str
    median_us: Time
    interval_us: tuple[Time, Time]
    kernels_us: dict[str, Amount]
    outcome: tuple[Dims, ...] = ()
    quantiles_us: tuple[Amount, ...] = ()
    peak_bytes: Annotated[int, Meta(ge=0)] | None = None
    clock_mhz: Time | None = None
    control: Control | None = None
    disturbance: str | None = None  # never stored: such a latency is not recorded
    streaming: StoredStreaming | None = None


class StoredRatio(Record, frozen=True):
    """A candidate's time over a reference's, with their padding decisions (`outcome`)."""

    method: str
    ratio: Time
    interval: tuple[Time, Time]
    outcome: tuple[Dims, ...] = ()
    disturbance: str | None = None  # never stored


class StoredCost(Record, frozen=True):
    """The counted work of one call."""

    counts: Counts
    target: str
    rates: Rates | None = None  # only in reports, so that they are priced the same way later
    first_call: Counts | None = None  # only in reports, to compare with a cost that has no timeline


class Versions(Record, frozen=True):
    torch: Annotated[str, Meta(pattern=r"^\d+\.\d+")]
    triton: str | None
    cuda: str | None
    driver: str | None
    cudnn: int | None = None  # as torch gives it, such as 91002; it decides the attention kernel

    @property
    def series(self) -> releases.Series:
        return releases.series(self.torch)

    def is_same_build(self, other: "Versions") -> bool:
        """Compare torch, CUDA and cuDNN. An older baseline does not say which cuDNN it had."""
        is_same_cudnn = self.cudnn == other.cudnn or None in (self.cudnn, other.cudnn)
        return (self.torch, self.cuda) == (other.torch, other.cuda) and is_same_cudnn


class Entry(Record, frozen=True):
    """A test's checks, by kind and name. A latency is a list of one record."""

    padding: dict[str, Padding] = field(default_factory=dict)
    latency: dict[str, Annotated[tuple[Latency, ...], Meta(min_length=1)]] = field(
        default_factory=dict
    )
    ratio: dict[str, StoredRatio] = field(default_factory=dict)
    cost: dict[str, StoredCost] = field(default_factory=dict)
    # Each cost's time and memory, for a reviewer. They are never compared, since rates change.
    totals: dict[str, dict[str, int | float]] = field(default_factory=dict)
    conclusive: bool = False  # the target could answer everything that the test asked
    partial: bool = False  # the test has further checks, under another torch
    root: str | None = None  # the rootdir, relative to the baselines' folder; None for its parent
    versions: Versions | None = None  # only if it is from another build than the rest of its file

    def of(self, kind: str) -> dict[str, Any]:
        """Return the records of one kind of check, by name."""
        records: dict[str, Any] = getattr(self, kind)
        return records

    @property
    def checks(self) -> list[tuple[str, str]]:
        """The kind and the name of each check."""
        return [(kind, name) for kind in self._kinds for name in self.of(kind)]

    def merged(self, newer: "Entry") -> "Entry":
        """Return `newer`, with the checks that only this entry has added to it."""
        checks = {kind: self.of(kind) | newer.of(kind) for kind in self._kinds}
        partial = self.partial and newer.partial
        return replace(newer, **checks, totals=self.totals | newer.totals, partial=partial)

    @property
    def _kinds(self) -> list[str]:
        keys = (key for key in self.__struct_fields__ if key != "totals")
        return [key for key in keys if isinstance(getattr(self, key), dict)]


class BaselineFile(Record, frozen=True):
    format: int
    module: ModuleName
    versions: Versions
    tests: dict[str, Entry]


class Place(Record, frozen=True):
    """The key of a test's entry: the target or GPU, the test's file, and its id in that file."""

    folder: str
    module: ModuleName
    test: str
