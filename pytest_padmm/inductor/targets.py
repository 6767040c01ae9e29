"""Where a test's graphs are compiled and run."""

import contextlib
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import psutil
import torch

from . import private
from .sites import PAD_MM

_HEURISTIC = "torch._inductor.autoheuristic.autoheuristic"


@dataclass(frozen=True)
class Target:
    """A real GPU."""

    name: str
    device: torch.device

    @property
    def can_time(self) -> bool:
        return True

    @property
    def capability(self) -> tuple[int, int] | None:
        return torch.cuda.get_device_capability(self.device)

    @property
    def memory_bytes(self) -> int:
        return int(torch.cuda.get_device_properties(self.device).total_memory)

    @property
    def description(self) -> str:
        return f"{torch.cuda.get_device_name(self.device)}, torch {torch.__version__}"

    @property
    def config(self) -> dict[str, Any]:
        """Inductor settings that the target needs, which a test's own override."""
        return {}

    def compiling(self) -> private.Patch:
        return contextlib.nullcontext()


class CpuTarget(Target):
    """The padding passes opened to CPU graphs, deciding alike with and without a GPU nearby."""

    @property
    def can_time(self) -> bool:
        return False

    @property
    def capability(self) -> tuple[int, int] | None:
        return None

    @property
    def memory_bytes(self) -> int:
        return psutil.virtual_memory().total

    @property
    def description(self) -> str:
        return f"torch {torch.__version__}"

    @property
    def config(self) -> dict[str, Any]:
        return {"disable_padding_cpu": False}

    def compiling(self) -> private.Patch:
        return private.together(
            private.wrap(f"{PAD_MM}:check_device", _as_if_on_gpu),
            private.replace(f"{PAD_MM}:has_triton", lambda: True),
            private.wrap(f"{PAD_MM}:should_pad", self._on_card),
        )

    def _on_card(self, real: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
        """Decide as for a recent card whose rates cannot be read, and that no heuristic knows."""
        with (
            private.replace("torch.cuda:get_device_capability", lambda device=None: (9, 0)),
            private.replace("torch._inductor.utils:get_device_tflops", _unreadable),
            private.replace(f"{_HEURISTIC}:get_gpu_shared_memory", lambda: 0),
        ):
            return real(*args, **kwargs)


def _as_if_on_gpu(real: Callable[..., bool], *operands: torch.Tensor) -> bool:
    return real(*(types.SimpleNamespace(is_cuda=True, is_xpu=False) for _ in operands))


def _unreadable(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError("the cpu target has no card")


@functools.cache
def unmet_need(name: str) -> str | None:
    """Why this machine cannot run a target, if it cannot."""
    if name == "cuda":
        if torch.cuda.is_available():
            return None
        built = torch.version.cuda or torch.version.hip
        return "no GPU is visible" if built else f"torch {torch.__version__} has no GPU support"
    try:
        private.find("torch._inductor.cpp_builder:get_cpp_compiler")()
    except private.find("torch._inductor.exc:InvalidCxxCompiler"):
        return "no C++ compiler was found; install one or set CXX"
    return None


def target(name: str, worker: int = 0) -> Target:
    """The named target. Workers take turns at the GPUs."""
    if name == "cuda":
        return Target(name, torch.device("cuda", worker % torch.cuda.device_count()))
    return CpuTarget(name, torch.device("cpu"))
