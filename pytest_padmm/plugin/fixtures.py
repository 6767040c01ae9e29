"""The fixtures. Each imports its machinery when a test first asks for it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from . import closing, marker, options, targets

if TYPE_CHECKING:
    import torch

    from ..inductor.targets import Target
    from ..timing.lock import GpuLock
    from .benchmark import GpuBenchmark
    from .factories import Inductor, Strided
    from .ledger import Ledger
    from .padding import PaddingBaseline

INDUCTOR = pytest.StashKey["Inductor"]()
_LOCK = pytest.StashKey["GpuLock"]()


@pytest.fixture
def padmm_target(request: pytest.FixtureRequest) -> Iterator["Target"]:
    """The test's target: `.name`, and `.device` to put modules on."""
    from .devices import occupied, release_host_memory

    target = targets.open_target(request)
    with occupied(target, request) as request.node.stash[_LOCK]:
        yield target
    release_host_memory()


@pytest.fixture
def gpu(_padmm_needs_gpu: None, padmm_target: "Target") -> "torch.device":
    """The CUDA device, or a skip with the reason."""
    if padmm_target.name != "cuda":
        pytest.skip("needs cuda")
    return padmm_target.device


@pytest.fixture
def strided(request: pytest.FixtureRequest, padmm_target: "Target") -> Iterator["Strided"]:
    """Make tensors with chosen strides. A write outside their elements fails the test."""
    from .factories import Strided

    factory = Strided(padmm_target.device)
    closing.add(request, factory.damage)
    yield factory
    factory.close()


@pytest.fixture
def inductor(
    request: pytest.FixtureRequest, padmm_target: "Target", _padmm_lock: "GpuLock"
) -> Iterator["Inductor"]:
    """Compile and call a function, and return a `Run` with what Inductor decided."""
    from .factories import Inductor

    factory = Inductor(padmm_target, _padmm_lock, lambda why: closing.skip(request.node, why))
    request.node.stash[INDUCTOR] = factory
    yield factory
    factory.close()


@pytest.fixture
def padding_baseline(_padmm_ledger: "Ledger | None") -> "PaddingBaseline":
    """Compare a run's padding decisions with the stored ones."""
    from .padding import PaddingBaseline

    return PaddingBaseline(_padmm_ledger)


@pytest.fixture
def gpu_benchmark(
    request: pytest.FixtureRequest,
    _padmm_needs_gpu: None,
    padmm_target: "Target",
    _padmm_lock: "GpuLock",
    _padmm_ledger: "Ledger | None",
) -> "GpuBenchmark":
    """Measure a function's time and peak memory, and compare them with the stored ones."""
    from ..stopwatch import timer
    from .benchmark import GpuBenchmark

    if padmm_target.name != "cuda":
        pytest.skip("needs cuda")
    threshold = marker.read(request.node).threshold
    if threshold is None:
        threshold = request.config.stash[options.KEY].threshold
    return GpuBenchmark(
        timer(padmm_target.device, _padmm_lock),
        _padmm_ledger,
        threshold,
        lambda why: closing.skip(request.node, why),
    )


@pytest.fixture
def _padmm_needs_gpu() -> None:
    """Marks a test as ours and for `cuda`, where a project's own `gpu` fixture would not."""


@pytest.fixture
def _padmm_lock(request: pytest.FixtureRequest, padmm_target: "Target") -> "GpuLock":
    lock: GpuLock = request.node.stash[_LOCK]
    return lock


@pytest.fixture
def _padmm_ledger(request: pytest.FixtureRequest, padmm_target: "Target") -> "Ledger | None":
    if not request.config.stash[options.KEY].gate:
        return None
    from .ledger import Ledger

    return Ledger(request, padmm_target)
