"""The targets that a test's graphs are compiled for and run on."""

import contextlib
import functools
import importlib.util
import os
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import psutil
import torch

from .._torch import compiling, gpu_facts, pad_mm, private
from ..rules.gpus import GPUS, Gpu, target_named
from ..simulate import properties


@dataclass(frozen=True)
class Target:
    """`cuda`, `cpu`, or a simulated GPU, whose tensors are on the CPU."""

    name: str
    device: torch.device
    simulated_gpu: Gpu | None = None
    # What the padding passes are told about graphs that are on the CPU.
    on_gpu: bool = True
    has_triton: bool = True
    # Without lowering there is no code and no stride padding, and ATen runs the padded graph.
    # That is several times as fast, for tests of the shape padding pass alone.
    lowers: bool = True

    @property
    def is_real_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def has_cost(self) -> bool:
        """True if a step's kernels can be counted."""
        return self.lowers and (self.is_real_gpu or self.simulated_gpu is not None)

    @property
    def capability(self) -> tuple[int, int] | None:
        """NVIDIA's compute capability. What ROCm gives by that name is a gfx version."""
        if self.is_real_gpu:
            return None if torch.version.hip else torch.cuda.get_device_capability(self.device)
        return self.simulated_gpu.capability if self.simulated_gpu else None

    @property
    def sms(self) -> int | None:
        """The number of multiprocessors on the GPU."""
        if self.is_real_gpu:
            return int(torch.cuda.get_device_properties(self.device).multi_processor_count)
        return self.simulated_gpu.sms if self.simulated_gpu else None

    @property
    def memory_bytes(self) -> int:
        """The memory of the device that holds the tensors."""
        if self.is_real_gpu:
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        return psutil.virtual_memory().total

    @property
    def description(self) -> str:
        version = f"torch {torch.__version__}"
        if self.is_real_gpu:
            return f"{torch.cuda.get_device_name(self.device)}, {version}"
        return (
            f"a simulated {self.simulated_gpu.name}, {version}" if self.simulated_gpu else version
        )

    @property
    def config(self) -> dict[str, Any]:
        """Inductor settings that the target needs, which a test's own override."""
        return {"disable_padding_cpu": False} if self.name == "cpu" and self.on_gpu else {}

    def deciding(self) -> private.Patch:
        """Open the shape padding pass to CPU graphs, alike with and without a GPU nearby.

        The pass declines operands that are not on a GPU, so its questions about the device are
        patched. If torch adds one, forced matmuls stay unpadded, which the suites fail on.
        """
        if self.is_real_gpu:
            return contextlib.nullcontext()
        return private.together(
            pad_mm.CHECK_DEVICE.wrap(self._check_device),
            pad_mm.BACKEND_PADS.wrap(lambda real, device: real(properties.CUDA)),
            *(each.replace(lambda *device: self.has_triton) for each in pad_mm.HAS_TRITON),
            pad_mm.SHOULD_PAD.wrap(self._on_gpu),
            pad_mm.CACHED_PRECISION.wrap(_as_on_gpu),
        )

    def _check_device(self, real: Callable[..., bool], *operands: torch.Tensor) -> bool:
        device = torch.device("cuda" if self.on_gpu else "cpu")
        operand = types.SimpleNamespace(device=device, is_cuda=self.on_gpu, is_xpu=False)
        return real(*[operand] * len(operands))

    def _on_gpu(self, real: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
        with properties.pretending(self.simulated_gpu) if self.simulated_gpu else _no_gpu():
            return real(*args, **kwargs)


def _as_on_gpu(real: Callable[..., str], operand: torch.Tensor) -> str:
    """Read the TF32 setting for the cache key as if the operand were on a GPU."""
    return real(types.SimpleNamespace(dtype=operand.dtype, device=torch.device("cuda")))


def _no_gpu() -> private.Patch:
    """Decide as for a recent GPU whose rates cannot be read, and that no heuristic knows."""

    def unreadable(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("the cpu target has no GPU")

    return private.together(
        gpu_facts.CUDA["get_device_capability"].replace(lambda device=None: (9, 0)),
        pad_mm.DEVICE_TFLOPS.replace(unreadable),
        pad_mm.SHARED_MEMORY.replace(lambda: 0),
    )


@functools.cache
def unmet_need(name: str) -> str | None:
    """Return why this machine cannot run a target, or None if it can."""
    name = target_named(name)
    if name == "cuda":
        return _why_no_gpu()
    if name in GPUS:
        if not torch.version.cuda:  # some graphs abort for want of a CUDA device guard
            return f"torch {torch.__version__} is not a CUDA build"
        return None if importlib.util.find_spec("triton") else "triton is not installed"
    try:
        compiling.CPP_COMPILER.get()()
    except compiling.NO_CPP_COMPILER.get():
        return "no C++ compiler was found; install one or set CXX"
    return None


def _why_no_gpu() -> str | None:
    with warnings.catch_warnings(record=True) as caught:  # as for a driver that is too old
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} has no GPU support"
    if (devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and not devices.strip():
        return "no GPU is visible, since CUDA_VISIBLE_DEVICES is empty"
    return ": ".join(["no GPU is visible", *(str(each.message).split(". ")[0] for each in caught)])


def target(name: str, worker: int = 0) -> Target:
    """Return the named target. Workers are spread over the GPUs."""
    name = target_named(name)
    if name == "cuda":
        return Target(name, torch.device("cuda", worker % torch.cuda.device_count()))
    return Target(name, torch.device("cpu"), GPUS.get(name))
