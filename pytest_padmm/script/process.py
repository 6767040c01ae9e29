"""Start a script's process, follow it, and turn its end into a result or one clear error."""

import collections
import contextlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

from ..compile.program import WarmStep
from ..credentials import without_credentials
from ..errors import ScriptError
from ..rules.cluster import Cluster
from .request import Exchange, ScriptRequest
from .sandbox import landlock, libraries, writable

_MARK = "PADMM_SCRIPT_FOLDER"  # in the environment of every process that a script starts
_TORCHRUN_OF_ONE = {k: "1" if v == "2" else v for k, v in Cluster(gpus=2).environment().items()}
_PROGRESS_S = 15.0
_TAIL_LINES, _TAIL_BYTES, _MOST_LISTED = 25, 8000, 5
_NO_LANDLOCK = "this kernel has no Landlock, so native code was not kept from writing to files"


class _Remedy(NamedTuple):
    """Environment variables with which a script is started again after an error."""

    error: re.Pattern[str]
    variables: dict[str, str]
    note: str


_REMEDIES = (
    _Remedy(
        re.compile(r"\b((LOCAL_)?(RANK|WORLD_SIZE)|torchrun)\b"),
        _TORCHRUN_OF_ONE,
        "the script needs torchrun, so it was started as the only rank",
    ),
    _Remedy(
        re.compile("kernels-community/"),
        {"USE_HUB_KERNELS": "0"},
        "a kernel from the Hugging Face Hub did not load, so the step ran with USE_HUB_KERNELS=0",
    ),
)


def run_script(request: ScriptRequest, show_progress: Callable[[str], None]) -> WarmStep:
    if not request.is_module and not Path(request.program).is_file():
        raise ScriptError(f"there is no script {request.program} in {Path.cwd()}")
    variables, notes = request.cluster.environment(), list[str]()
    while True:
        try:
            result = _run_once(request, variables, show_progress)
            return result._replace(notes=[*result.notes, *notes])
        except ScriptError as error:
            lines = [line for line in str(error).splitlines() if line.strip()]
            ending = "\n".join(lines[:1] + lines[-3:])
            untried = (each for each in _REMEDIES if not variables.keys() & each.variables)
            if not (remedy := next((each for each in untried if each.error.search(ending)), None)):
                raise
            variables |= remedy.variables
            notes.append(remedy.note)


def _run_once(
    request: ScriptRequest, variables: dict[str, str], show_progress: Callable[[str], None]
) -> WarmStep:
    with tempfile.TemporaryDirectory(prefix="padmm-") as folder:
        exchange = Exchange(Path(folder).resolve())
        ending = _follow(_start(request, variables, exchange), request, exchange, show_progress)
        failure = _read(exchange.failure) or ending
        path = exchange.result
        if not path.exists() and failure.startswith(("ended", "reached no")):
            path = exchange.inference_result
        if not path.exists():
            lines = [without_credentials(f"{request.program} {failure}"), *_held_back(exchange)]
            raise ScriptError("\n".join([*lines, "The end of its output:", _tail(exchange.output)]))
        result: WarmStep = pickle.loads(path.read_bytes())
        return result._replace(notes=[*result.notes, *_held_back(exchange)])


def _start(
    request: ScriptRequest, variables: dict[str, str], exchange: Exchange
) -> subprocess.Popen[bytes]:
    caches = writable.caches([Path.cwd(), Path(request.program).parent])
    for folder in (exchange.mirror, exchange.temporary, *caches.values()):
        with contextlib.suppress(OSError):  # a cache that cannot be made is not needed
            folder.mkdir(parents=True, exist_ok=True)
    paths = [exchange.folder, *caches.values(), *writable.system_paths()]
    exchange.request.write_bytes(pickle.dumps((request, paths, landlock.is_supported())))
    environment = {
        **{k: v for k, v in os.environ.items() if k not in _TORCHRUN_OF_ONE},
        **variables,
        **{variable: str(path) for variable, path in caches.items()},
        **libraries.tracker_settings(exchange.temporary),
        _MARK: str(exchange.folder),
        "TMPDIR": str(exchange.temporary),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
    }
    if request.target == "cuda":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        index = request.gpu_index
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    command = [sys.executable, "-P", "-m", f"{__package__}.child", str(exchange.folder)]
    with exchange.output.open("wb") as output:
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def _follow(
    process: subprocess.Popen[bytes],
    request: ScriptRequest,
    exchange: Exchange,
    show_progress: Callable[[str], None],
) -> str:
    """Wait for the process, end all that it started, and say how it ended."""
    started = time.monotonic()
    try:
        while (left_s := request.timeout_s - (time.monotonic() - started)) > 0:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(min(left_s, _PROGRESS_S))
                if status < 0:
                    return f"was killed by {signal.Signals(-status).name}"
                return f"exited with status {status} before its step was warm"
            state = _read(exchange.progress) or "starting"
            show_progress(f"{request.program}: {time.monotonic() - started:.0f} s, {state}")
        state = _read(exchange.progress) or "while it was starting"
        return f"reached no warm step in {request.timeout_s:g} s, and was stopped {state}"
    finally:
        _kill_all(process, str(exchange.folder))


def _kill_all(process: subprocess.Popen[bytes], mark: str) -> None:
    """Kill the process's group, and each process that left the group but has its environment."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    others = psutil.process_iter(["environ"])
    marked = [each for each in others if (each.info["environ"] or {}).get(_MARK) == mark]
    for each in marked:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()


def _held_back(exchange: Exchange) -> list[str]:
    """Say what the script was kept from doing, by the kind of change."""
    by_verb = collections.defaultdict[str, dict[str, None]](dict)
    for verb, what in map(json.loads, _read(exchange.held_back).splitlines()):
        by_verb[verb][what.removeprefix(f"{Path.cwd()}{os.sep}")] = None
    notes = [] if landlock.is_supported() else [_NO_LANDLOCK]
    for verb, targets in by_verb.items():
        listed = ", ".join(list(targets)[:_MOST_LISTED])
        more = f", and {len(targets) - _MOST_LISTED} more" if len(targets) > _MOST_LISTED else ""
        notes.append(f"the script was kept from {verb} {listed}{more}")
    return notes


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
    return without_credentials("\n".join(f"  {line}" for line in lines) or "  (it printed nothing)")
