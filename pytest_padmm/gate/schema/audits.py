"""What an audit found. docs/reference.md describes its JSON form."""

from typing import Literal

from msgspec import field
from msgspec.structs import replace

from ...files import Record
from ...production.plans.plan_file import Plan
from ...rules.plans import SizeRange, Treatment
from ...rules.signature import Order, Signature
from .baselines import Dims, Time

FORMAT = 1


class Timed(Record, frozen=True):
    """Other code beside Inductor's, from interleaved calls."""

    default_us: Time
    speedup: Time
    interval: tuple[Time, Time]

    @property
    def gain_us(self) -> float:
        return self.default_us * (1 - 1 / self.speedup)


class Tried(Treatment, frozen=True):
    """A treatment of a matmul, and how it fared."""

    timed: Timed | None = None
    skipped: str | None = None  # why it has no time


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
    padding: Dims | None = None  # Inductor's
    reason: str | None = None
    tried: tuple[Tried, ...] = ()
    best: Tried | None = None  # none unless it clearly beats Inductor's choice
    aligned: Timed | None = None
    skipped: str | None = None  # why nothing was timed
    dropped: bool = False  # the best plan did not help the whole model
    seconds: float | None = None  # that auditing it took
    # For all its calls in a step, where no plan was timed: estimated, or from a trace.
    step_us: float | None = None
    wasted_us: float | None = None
    likely_padded: bool = False  # by a timing that needs a GPU
    range: SizeRange | None = None  # of a dynamic size, where the best plan was seen to win

    @property
    def treatment(self) -> Treatment | None:
        """What a plan does to it, if any beats Inductor's choice."""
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
        """With no clear winner, it reaches up to what the closest plan may gain."""
        if self.best and self.best.timed:
            return self.best.timed.interval
        highs = [each.timed.interval[1] for each in self.tried if each.timed]
        if self.aligned and not self.tried:  # the estimate left no plan worth a timing
            return 1.0, 1.0
        return (1.0, max(1.0, *highs)) if highs else None

    @property
    def gain_us(self) -> float:
        """In one step."""
        return self.count * self.best.timed.gain_us if self.best and self.best.timed else 0.0


class Gain(Record, frozen=True):
    """One cause of lost time, summed over a step."""

    name: str  # a slow path's, or "head size"
    why: str
    advice: str
    gain_us: float
    module: str  # with `*` for an index
    source: str
    calls: int
    measured: bool = False
    size: int | None = None  # the odd one


class CodeChange(Record, frozen=True):
    """A line of code, and what it wins in a step."""

    code: str
    gain_us: float
    measured: bool = False
    remark: str = ""


class ModuleTime(Record, frozen=True):
    module: str
    time_us: float
    gain_us: float


class AuditedStep(Record, frozen=True):
    """Where the time of one step goes, and what can be won. Each list has its largest first."""

    name: str
    time_us: float
    basis: Literal["estimated", "measured", "traced"]
    device: str
    gains: tuple[Gain, ...] = ()
    remedies: tuple[CodeChange, ...] = ()
    modules: tuple[ModuleTime, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def gain_us(self) -> float:
        """Remedies overlap with the gains, and with each other."""
        every = [sum(each.gain_us for each in self.gains), *(r.gain_us for r in self.remedies)]
        return min(max(every), self.time_us)


class LayerSizes(Record, frozen=True):
    """Layers with one name and size, and the kernels that refuse them."""

    name: str
    count: int
    features: tuple[int, int]  # in and out
    shard: tuple[int, int]  # on each GPU
    # For each kind of kernel that refuses the shard, the next `features` that it takes.
    refused: dict[str, tuple[int, int]] = field(default_factory=dict)


class Findings(Record, frozen=True):
    format: int
    gpu: str | None = field(name="card")  # with none, nothing was timed
    torch: str
    matmuls: tuple[AuditedMatmul, ...] = field(name="products")  # by time to gain
    others: int  # distinct matmuls that are aligned, or of a kind that is never padded
    step: Timed | None = None  # the whole model under the plan
    plan: Plan | None = None
    unsettled: str | None = None  # why the whole model could not be timed, which leaves no plan
    subject: str | None = None
    steps: tuple[AuditedStep, ...] = ()
    layers: tuple[LayerSizes, ...] = ()
    shards: int = 1  # of tensor parallelism
    notes: tuple[str, ...] = ()
