"""Read a trace of `torch.profiler`: each op with its inputs, and the time that it took."""

import collections
import gzip
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ...errors import UsageError

MAX_BYTES = 512 << 20
_OPS, _LAUNCHES = ("cpu_op", "operator"), ("cuda_runtime", "cuda_driver", "runtime")
_ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_MODULE, _STEP = "nn.Module: ", "ProfilerStep#"


class TraceArguments(msgspec.Struct, gc=False):
    dims: Any = msgspec.field(name="Input Dims", default=None)
    types: Any = msgspec.field(name="Input type", default=None)
    strides: Any = msgspec.field(name="Input Strides", default=None)
    external: int | None = msgspec.field(name="External id", default=None)
    correlation: int | None = None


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
    def scope(self) -> str | None:
        """The name of a module's call or of the user's annotation, and None for an op."""
        event = self.event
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
    gpu: str | None  # with none, the times are the CPU's
    steps: int  # 0 if it marks none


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
    with_args = [(op.event.args, op) for op in ops if op.event.args]
    if not any(args.dims for args, _ in with_args):
        raise ValueError(
            "it has no shapes: record it with torch.profiler.profile(record_shapes=True), "
            "with ProfilerActivity.CPU among the activities"
        )
    steps = len({op.event.name for op in ops if op.event.name.startswith(_STEP)})
    if not kernels:
        for op in ops:
            if op.event.cat in _OPS:
                op.own_us += op.event.dur
                enclosing = (o for o in op.ancestry() if o is not op and o.event.cat in _OPS)
                if outer := next(enclosing, None):
                    outer.own_us -= op.event.dur
        return ProfilerTrace(ops, None, steps)

    launches = {args.correlation: op.parent for args, op in with_args if op.event.cat in _LAUNCHES}
    external = {args.external: op for args, op in with_args if op.event.cat in _OPS}
    external[None] = unknown = TracedOp(TraceEvent("kernels of no op"))
    for kernel in kernels:
        ids = kernel.args or TraceArguments()
        launcher = launches.get(ids.correlation) if ids.correlation else None
        op = launcher or external.get(ids.external, unknown)
        op.own_us += kernel.dur
        op.kernels.append(kernel.name)
    gpu = next((each.get("name") for each in file.devices), None)
    return ProfilerTrace([*ops, unknown], str(gpu or "a GPU"), steps)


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
