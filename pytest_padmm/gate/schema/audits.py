"""The records of an audit. docs/reference.md describes their JSON form."""

from typing import Literal

from msgspec import field
from msgspec.structs import replace

from ...cost.price.timeline import Bar
from ...files import Record
from ...production.plans.plan_file import Plan
from ...rules.plans import SizeRange, Treatment
from ...rules.signature import Order, Signature
from .baselines import Dims, Time

FORMAT = 1


class Timed(Record, frozen=True):
    """An alternative's speedup over Inductor's code, from interleaved calls."""

    default_us: Time
    speedup: Time
    interval: tuple[Time, Time]

    @property
    def gain_us(self) -> float:
        return self.default_us * (1 - 1 / self.speedup)


class Tried(Treatment, frozen=True):
    """A treatment that was tried on a matmul, with its timing."""

    timed: Timed | None = None
    skipped: str | None = None  # why it was not timed


class AuditedMatmul(Record, frozen=True):
    """A distinct misaligned matmul."""

    op: str
    shape: Dims
    dtype: str
    layouts: tuple[Order, Order]
    source: str
    phase: str
    count: int  # how often a step runs it
    aligned_shape: Dims
    batch: int | None = None
    padding: Dims | None = None  # as Inductor chose it
    reason: str | None = None
    tried: tuple[Tried, ...] = ()
    best: Tried | None = None  # None unless it clearly beats Inductor's choice
    aligned: Timed | None = None
    skipped: str | None = None  # why nothing was timed
    dropped: bool = False  # the best plan did not help the whole model
    seconds: float | None = None  # spent on auditing it
    # Totals over its calls in a step, if no plan was timed. They are estimated or traced.
    step_us: float | None = None
    wasted_us: float | None = None
    likely_padded: bool = False  # Inductor would time it on a GPU, and probably pad it
    range: SizeRange | None = None  # the values of a dynamic size at which `best` won

    @property
    def treatment(self) -> Treatment | None:
        """The best treatment with its range, or None if nothing beats Inductor's choice."""
        return replace(self.best, range=self.range) if self.best else None

    @property
    def signature(self) -> Signature:
        return Signature(self.shape, self.dtype, self.layouts, self.batch)

    @property
    def regret(self) -> float | None:
        """Inductor's time over the best plan's."""
        if self.best and self.best.timed:
            return self.best.timed.speedup
        return 1.0 if self.interval else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The interval of `regret`. With no clear winner, it is from 1 to the best upper bound."""
        if self.best and self.best.timed:
            return self.best.timed.interval
        highs = [each.timed.interval[1] for each in self.tried if each.timed]
        if self.aligned and not self.tried:  # the estimate left no plan worth a timing
            return 1.0, 1.0
        return (1.0, max(1.0, *highs)) if highs else None

    @property
    def gain_us(self) -> float:
        """The time that the best plan saves in one step."""
        return self.count * self.best.timed.gain_us if self.best and self.best.timed else 0.0


class Gain(Record, frozen=True):
    """A cause of lost time, summed over a step."""

    name: str  # a slow path's, or "head size"
    why: str
    advice: str
    gain_us: float
    module: str  # with `*` for an index
    source: str
    calls: int
    measured: bool = False
    size: int | None = None  # the misaligned size


class CodeChange(Record, frozen=True):
    """A line of code to add, and the time that it saves in a step."""

    code: str
    gain_us: float
    measured: bool = False
    remark: str = ""


class ModuleTime(Record, frozen=True):
    module: str
    time_us: float
    gain_us: float


class CollectiveTime(Record, frozen=True):
    """The calls of one kind of collective, over one size of group."""

    op: str
    gpus: int
    nodes: int
    calls: int
    bytes: int
    time_us: float
    exposed_us: float
    module: str  # of the most exposed call
    source: str


class StepTime(Record, frozen=True):
    """A warm step as a whole, estimated."""

    step_us: float
    host_us: float
    limit: str  # "the host", "the GPU" or "communication"
    peak_bytes: int
    timeline: tuple[Bar, ...]
    memory: str = ""  # whether the peak fits the GPU, and what fills it
    flop_utilisation: float | None = None  # of the GPU's peak, with what is recomputed
    batch: tuple[int, str] | None = None  # a rank's tokens or samples in the step
    communication_us: float = 0.0
    exposed_communication_us: float = 0.0
    collectives: tuple[CollectiveTime, ...] = ()  # the most exposed first


class AuditedStep(Record, frozen=True):
    """A step's time by module, and the possible savings. Each list has its largest first."""

    name: str
    time_us: float
    basis: Literal["estimated", "measured", "traced"]
    device: str
    gains: tuple[Gain, ...] = ()
    remedies: tuple[CodeChange, ...] = ()
    modules: tuple[ModuleTime, ...] = ()
    notes: tuple[str, ...] = ()
    whole: StepTime | None = None  # beside `time_us`, which is the kernels'
    unaudited_us: float = 0.0  # the part of a traced time whose sizes the trace does not show

    @property
    def total_us(self) -> float:
        return self.whole.step_us if self.whole else self.time_us

    @property
    def gain_us(self) -> float:
        """The largest possible saving. Remedies overlap with the gains, and with each other."""
        savings = [sum(each.gain_us for each in self.gains), *(r.gain_us for r in self.remedies)]
        return min(max(savings), self.total_us)


class LayerSizes(Record, frozen=True):
    """Layers with one name and size, and the kernels that refuse them."""

    name: str
    count: int
    features: tuple[int, int]  # in and out
    shard: tuple[int, int]  # on each GPU
    # For each kind of kernel that refuses the shard, the next `features` that it accepts.
    refused: dict[str, tuple[int, int]] = field(default_factory=dict)


class Findings(Record, frozen=True):
    format: int
    gpu: str | None = field(name="card")  # None if nothing was timed
    torch: str
    matmuls: tuple[AuditedMatmul, ...] = field(name="products")  # largest gain first
    others: int  # distinct matmuls that are aligned, or of a kind that is never padded
    step: Timed | None = None  # the whole model under the plan
    plan: Plan | None = None
    unsettled: str | None = None  # why the whole model could not be timed, which leaves no plan
    subject: str | None = None
    steps: tuple[AuditedStep, ...] = ()
    layers: tuple[LayerSizes, ...] = ()
    shards: int = 1  # the degree of tensor parallelism
    notes: tuple[str, ...] = ()
