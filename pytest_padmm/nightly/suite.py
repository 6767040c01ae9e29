"""The benchmarks that asv discovers. Each returns a value that was measured before it started.

asv starts a process for each benchmark, so this module imports nothing heavy.
"""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

Value = float | list[float]  # a list holds samples


class Track(NamedTuple):
    title: str
    version: str  # asv joins only results of one version into a history
    value: Value
    unit: str


Tracks = dict[str, dict[str, Track]]  # by measure, then by workload


def write_modules(folder: Path, measures: Iterable[str]) -> None:
    """Write a `benchmark_dir` with one module for each measure, which is how asv groups them."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "__init__.py").touch()
    for measure in measures:
        text = f"import {__name__} as _suite\n\nglobals().update(_suite.classes({measure!r}))\n"
        (folder / f"{measure}.py").write_text(text)


def write_values(folder: Path, listed: Tracks, now: Tracks) -> None:
    """Store the listed benchmarks' values, with NaN for any whose workload has changed."""
    for measure in listed:
        tracks = {}
        for name, track in listed[measure].items():
            found = now.get(measure, {}).get(name)
            same = found and found.version == track.version
            tracks[name] = found if same else track._replace(value=math.nan)
        (folder / f"{measure}.json").write_text(json.dumps(tracks))


def classes(measure: str) -> dict[str, type]:
    tracks = json.loads(Path(os.environ["ASV_ENV_DIR"], f"{measure}.json").read_text())
    return {name: _benchmark_class(name, Track(*track)) for name, track in tracks.items()}


def _benchmark_class(name: str, track: Track) -> type:
    def read(self: object) -> Any:
        value = track.value
        return {"samples": value, "number": 1} if isinstance(value, list) else value

    vars(read).update(
        unit=track.unit,
        version=track.version,
        pretty_name=track.title,
        pretty_source=f"# {track.title}",
    )
    return type(name, (), {"track_value": read})
