"""Write a timeline in Chrome's trace format, which Perfetto opens."""

import json
from pathlib import Path
from typing import Any

from ... import files
from .timeline import Timeline


def write(path: Path, timeline: Timeline, gpu: str) -> None:
    tracks = sorted({span.track for span in timeline.spans})
    events = [_name("process_name", 0, f"a warm step on {gpu}, estimated")]
    events += (_name("thread_name", number, track) for number, track in enumerate(tracks))
    for span in timeline.spans:
        event = {"ph": "X", "pid": 0, "tid": tracks.index(span.track), "name": span.name}
        event |= {"ts": span.start_us, "dur": span.duration_us}
        if span.kernel:
            event["args"] = {"module": span.kernel.module, "source": span.kernel.source}
        events.append(event)
    files.save(path, json.dumps({"traceEvents": events}).encode(), "trace")


def _name(kind: str, track: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "pid": 0, "tid": track, "name": kind, "args": {"name": name}}
