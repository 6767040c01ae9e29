"""A test's hold on its device, and the facts about it that baselines record."""

import contextlib
import ctypes
import functools
import gc
import importlib.metadata
import sys
import traceback
from collections.abc import Iterator

import pytest
import torch

from ..gate.records import Versions
from ..gate.store import card_folder
from ..inductor import trials
from ..inductor.targets import Target
from ..timing import memory
from ..timing.card import driver_version
from ..timing.lock import GpuLock, lock_file
from . import closing, marker
from .closing import FAULTED

_WORTH_COLLECTING_BYTES = 1 << 30
_USABLE = 0.8  # the rest is for the workers' contexts, and tests that state no need


@contextlib.contextmanager
def occupied(target: Target, request: pytest.FixtureRequest) -> Iterator[GpuLock]:
    """Make the target's device the current one, and put the random state back afterwards."""
    if target.name != "cuda":
        with torch.random.fork_rng([], device_type="cuda"):
            yield GpuLock()
        _forget_failure()
        return

    if culprit := request.config.stash.get(FAULTED, None):
        pytest.skip(f"a device fault in {culprit} left this process without its GPU")
    lock, room = GpuLock(), contextlib.ExitStack()
    workers = None
    if hasattr(request.config, "workerinput"):
        workers = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
    if name := lock_file(target.device, workers):
        lock = GpuLock(name)
        needed = (marker.read(request.node).memory_gb or 0) * 1e9
        room.enter_context(memory.reserved(name, needed, _USABLE * target.memory_bytes))
    closing.add(request, functools.partial(_device_fault, request, target.device))
    try:
        with (
            room,
            trials.sharing(lock),
            torch.cuda.device(target.device),
            torch.random.fork_rng([target.device]),
        ):
            yield lock
            _forget_failure()
            if torch.cuda.memory_allocated() > _WORTH_COLLECTING_BYTES:
                gc.collect()
            torch.cuda.empty_cache()  # other workers need the memory
    except RuntimeError:
        if FAULTED not in request.config.stash:
            raise


def _forget_failure() -> None:
    """pytest keeps a failed test's frames, and so its tensors, into the next test."""
    traceback.clear_frames(failure := getattr(sys, "last_traceback", None))
    for frame, _ in traceback.walk_tb(failure):
        _ = frame.f_locals  # up to Python 3.12 this is a copy, which only reading it renews


def release_host_memory() -> None:
    """glibc keeps freed tensors' pages, which adds up where each test has larger ones."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _device_fault(request: pytest.FixtureRequest, device: torch.device) -> list[str]:
    """A fault surfaces at some later call and then at every one, so each test ends with a wait."""
    try:
        torch.cuda.synchronize(device)
    except RuntimeError as error:
        request.config.stash[FAULTED] = request.node.nodeid
        return [f"this test caused a device fault: {str(error).splitlines()[0]}"]
    return []


def folder(target: Target) -> str:
    """Latency is never compared across kinds of card, so each kind has its own baselines."""
    if target.name != "cuda":
        return target.name
    return card_folder(torch.cuda.get_device_name(target.device))


@functools.cache
def versions(on_gpu: bool) -> Versions:
    triton = next(iter(importlib.metadata.distributions(name="triton")), None)
    return Versions(
        torch=str(torch.__version__),
        triton=triton.version if triton else None,
        cuda=torch.version.cuda or torch.version.hip,
        driver=driver_version() if on_gpu and torch.version.cuda else None,
    )
