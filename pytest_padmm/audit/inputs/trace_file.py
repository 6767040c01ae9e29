"""Read a trace of `torch.profiler`: each op with its inputs, and the time that it took."""

import bisect
import collections
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ...errors import UsageError
from ...rules.gpus import Gpu
from . import trace_gpu
from .overlap import KernelSpan, shared_times

MAX_BYTES = 512 << 20
_OPS, _LAUNCHES = ("cpu_op", "operator"), ("cuda_runtime", "cuda_driver", "runtime")
_ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_MODULE, _STEP = "nn.Module: ", "ProfilerStep#"
# What torch.compile records around its code, which names neither a module nor an op.
_COMPILER_WRAPPER = re.compile(
    r"## Call CompiledFxGraph|Torch-Compiled Region|CompiledFunction|TorchDynamo Cache Lookup"
    r"|Pregraph bytecode|AOTDispatcher|graph_\d+_inductor_wrapper_call|.*\(dynamo_timed\)$"
    r"|nn\.Module: (OptimizedModule|GraphModule)"
)
_COLLECTIVE = re.compile("[nr]ccl", re.IGNORECASE)


class TraceArguments(msgspec.Struct, gc=False):
    dims: Any = msgspec.field(name="Input Dims", default=None)
    types: Any = msgspec.field(name="Input type", default=None)
    strides: Any = msgspec.field(name="Input Strides", default=None)
    external: int | None = msgspec.field(name="External id", default=None)
    correlation: int | None = None
    device: Any = None
    stream: Any = None


class TraceEvent(msgspec.Struct, gc=False):
    name: str = ""
    cat: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float | str = 0.0
    dur: float = 0.0
    args: TraceArguments | None = None


class _TraceFile(msgspec.Struct):
    events: list[TraceEvent] = msgspec.field(name="traceEvents")
    devices: list[dict[str, Any]] = msgspec.field(name="deviceProperties", default_factory=list)


@dataclass(eq=False, slots=True)
class TracedOp:
    """An op, a module's call or an annotation, linked to the one that encloses it."""

    event: TraceEvent
    parent: "TracedOp | None" = None
    own_us: float = 0.0  # of the kernels that it launched itself, or its own time on the CPU
    kernels: list[str] = field(default_factory=list)

    @property
    def is_compiler_wrapper(self) -> bool:
        return bool(_COMPILER_WRAPPER.match(self.event.name))

    @property
    def has_shapes(self) -> bool:
        """True if the trace has the sizes of what the op's kernels work on."""
        return bool(self.event.args and self.event.args.dims) and not self.is_compiler_wrapper

    @property
    def scope(self) -> str | None:
        """The name of a module's call or of the user's annotation, and None for an op."""
        event = self.event
        if self.is_compiler_wrapper:
            return None
        is_user_module = event.cat == "user_annotation" and not event.name.startswith(_STEP)
        is_module = event.name.startswith(_MODULE)
        return event.name.removeprefix(_MODULE) if is_user_module or is_module else None

    def ancestry(self) -> Iterator["TracedOp"]:
        op: TracedOp | None = self
        while op:
            yield op
            op = op.parent


@dataclass(frozen=True)
class ProfilerTrace:
    ops: Sequence[TracedOp]
    gpu: Gpu | None  # with none, the times are the CPU's
    steps: int  # 0 if it marks none
    outside_us: float = 0.0  # of the kernels that none of the steps launched
    overlap_us: float = 0.0  # by which the sum of the kernels passes the GPU's busy time


def is_trace(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".gz")


def read(path: Path) -> ProfilerTrace:
    try:
        text = _read_bytes(path).decode(errors="replace")  # names are not always UTF-8
        found = msgspec.json.decode(text, type=_TraceFile | list[TraceEvent])
        del text
        return _link_events(_TraceFile(found) if isinstance(found, list) else found)
    except msgspec.DecodeError as error:
        raise UsageError(
            f"{path} is cut short, or is no trace of torch.profiler: {error}"
        ) from None
    except (OSError, EOFError, ValueError, RecursionError, zlib.error) as error:
        raise UsageError(f"{path}: {error}") from None


def _read_bytes(path: Path) -> bytes:
    size, content = path.stat().st_size, b""
    is_packed = path.suffix.lower() == ".gz"
    if size <= MAX_BYTES:
        with gzip.open(path) if is_packed else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    if max(size, len(content)) > MAX_BYTES:
        unit = "MiB unpacked" if is_packed else "MiB"
        raise ValueError(
            f"it has over {MAX_BYTES >> 20} {unit}, which is the limit: "
            "record one step, with torch.profiler.schedule(wait=1, warmup=1, active=1, repeat=1)"
        )
    return content


def _link_events(file: _TraceFile) -> ProfilerTrace:
    """Nest the ops, and add each kernel's time to the op that launched it."""
    threads, kernels = collections.defaultdict(list), []
    for event in file.events:
        event.cat = event.cat.lower()
        if event.cat in _ON_GPU:
            kernels.append(event)
        elif event.cat in (*_OPS, *_LAUNCHES, "user_annotation") or event.name.startswith(_MODULE):
            threads[event.pid, event.tid].append(event)
    ops = [op for events in threads.values() for op in _nest(events)]
    if not any(op.event.args and op.event.args.dims for op in ops):
        raise ValueError(
            "it has no shapes: record it with torch.profiler.profile(record_shapes=True), "
            "with ProfilerActivity.CPU among the activities"
        )
    steps = _Steps(ops)
    if kernels:
        return _with_kernels(ops, kernels, steps, file.devices)
    for op in ops:
        if op.event.cat in _OPS and not op.event.name.startswith(_STEP) and steps.includes(op):
            op.own_us += op.event.dur
            enclosing = (o for o in op.ancestry() if o is not op and o.event.cat in _OPS)
            if outer := next(enclosing, None):
                outer.own_us -= op.event.dur
    return ProfilerTrace(ops, None, len(steps.with_work))


class _Steps:
    """The spans that `profiler.step()` marked, and those of them in which something ran."""

    def __init__(self, ops: Sequence[TracedOp]) -> None:
        marks = (op.event for op in ops if op.event.name.startswith(_STEP))
        self._spans = sorted((float(each.ts), each.dur, each.name) for each in marks)
        self.with_work = set[str]()

    def includes(self, op: TracedOp) -> bool:
        """Return whether an op starts within a step, and note that step. True if there are none."""
        time = float(op.event.ts)
        if after := bisect.bisect_right(self._spans, time, key=lambda span: span[0]):
            start, duration, name = self._spans[after - 1]
            if time <= start + duration:
                self.with_work.add(name)
                return True
        return not self._spans


def _with_kernels(
    ops: list[TracedOp], kernels: list[TraceEvent], steps: _Steps, devices: list[dict[str, Any]]
) -> ProfilerTrace:
    """Give each op the time of the kernels that it launched within the steps."""
    with_args = [(op.event.args, op) for op in ops if op.event.args]
    launches = {a.correlation: op for a, op in with_args if op.event.cat in _LAUNCHES}
    external = {a.external: op for a, op in with_args if op.event.cat in _OPS and a.external}
    first_launch = min(filter(None, launches), default=0)
    kept: list[tuple[TraceEvent, TracedOp | None]] = []
    outside_us = 0.0
    for kernel in kernels:
        ids = kernel.args or TraceArguments()
        launch = launches.get(ids.correlation) if ids.correlation else None
        op = (launch and launch.parent) or external.get(ids.external or 0)
        if cause := launch or op:
            is_inside = steps.includes(cause)
        else:  # launches are numbered in order, and the GPU may still be running earlier ones
            is_inside = not ids.correlation or ids.correlation >= first_launch
        if is_inside:
            kept.append((kernel, op))
        else:
            outside_us += kernel.dur
    if not kept:
        raise ValueError("all of its kernels were launched outside its steps")

    times = shared_times([_span(kernel) for kernel, _ in kept])
    by_kernel: dict[tuple[TracedOp | None, str], TracedOp] = {}
    for (kernel, op), time in zip(kept, times, strict=True):
        if not (op and op.has_shapes):  # as under a CUDA graph, where only its name tells of it
            named = TracedOp(TraceEvent(_short_name(kernel.name)), op)
            op = by_kernel.setdefault((op, named.event.name), named)
        op.own_us += time
        op.kernels.append(kernel.name)
    used = collections.Counter(str(kernel.args.device) for kernel, _ in kept if kernel.args)
    device = max(devices, key=lambda each: used[str(each.get("id"))], default={})
    overlap_us = sum(kernel.dur for kernel, _ in kept) - sum(times)
    ops = [*ops, *by_kernel.values()]
    return ProfilerTrace(ops, trace_gpu.of(device), len(steps.with_work), outside_us, overlap_us)


def _span(kernel: TraceEvent) -> KernelSpan:
    is_placed = kernel.args is not None and kernel.args.stream is not None
    is_background = kernel.cat != "kernel" or bool(_COLLECTIVE.search(kernel.name))
    return KernelSpan(float(kernel.ts) if is_placed else None, kernel.dur, is_background)


def _short_name(kernel: str) -> str:
    """Return a kernel's name without its C++ namespaces, template arguments and parameters."""
    # CUTLASS has the kernel's real name as the first argument of a template.
    name = re.sub(r"^void (cutlass::\w+<)?|\(anonymous namespace\)", "", kernel)
    name = re.split("[<>(]", name)[0]
    return name.rpartition("::")[2].strip()[:48] or "a kernel"


def _nest(events: list[TraceEvent]) -> Iterator[TracedOp]:
    running: list[tuple[float, TracedOp]] = []  # with their ends
    for event in sorted(events, key=lambda each: (float(each.ts), -each.dur)):
        start = float(event.ts)
        # Go by the event's middle, since neighbours may overlap once their times are rounded.
        while running and running[-1][0] <= start + event.dur / 2:
            running.pop()
        op = TracedOp(event, running[-1][1] if running else None)
        running.append((start + event.dur, op))
        yield op
