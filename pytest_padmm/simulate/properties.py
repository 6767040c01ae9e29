"""Show Inductor and Triton a GPU that is not there."""

import contextlib
import functools
import itertools
import sys
import traceback
import types
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch

from .._torch import gpu_facts, private
from ..rules.gpus import Gpu
from ..source_lines import is_user_module

CUDA = torch.device("cuda", 0)
CACHED_FUNCTION = type(functools.cache(print))
_QUERY_MODULES = ("torch.cuda", "torch.accelerator")
_pretended: Gpu | None = None


class Audience(NamedTuple):
    """The code outside compiled graphs that finds CUDA available."""

    users: bool = False
    imports: bool = False  # the user's modules while they are imported, which keep the answer
    data_loaders: bool = False


_TORCH_ONLY = Audience()


@contextlib.contextmanager
def pretending(gpu: Gpu, audience: Audience = _TORCH_ONLY) -> Iterator[None]:
    """Patch each function through which Inductor, Triton and a model ask about the GPU.

    Torch caches many of the answers, so those caches are cleared before and after. If torch asks
    by a new route, it finds no driver and the compile fails; beside a real GPU it would get that
    GPU's answer, which the test of agreement with an H100 is there to see.
    """
    global _pretended
    if gpu == _pretended:
        yield
        return
    properties = _properties(gpu)
    interface: dict[str, Callable[..., Any]] = {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "is_bf16_supported": lambda including_emulation=False: True,
        "get_device_properties": lambda device=None: properties,
        "Worker.get_device_properties": lambda device=None: properties,
    }
    facts = {
        **{gpu_facts.INTERFACE[name]: staticmethod(fact) for name, fact in interface.items()},
        gpu_facts.CUDA["device.__enter__"]: lambda self: None,
        gpu_facts.CUDA["device.__exit__"]: lambda self, *error: False,
        **dict.fromkeys(gpu_facts.SELECT_DEVICE, staticmethod(_select)),
        gpu_facts.MAX_CLOCK_RATE: lambda device=None: gpu.sm_mhz,
        gpu_facts.TRITON_DRIVER: _driver(gpu),
        gpu_facts.ACCELERATOR: lambda: CUDA,
    }
    before, _pretended = _pretended, gpu
    _clear_fact_caches()
    try:
        patches = (name.replace(fact) for name, fact in facts.items())
        with answering(gpu, audience), private.together(*patches):
            yield
    finally:
        _pretended = before
        _clear_fact_caches()


def _select(index: int) -> int:
    """Stand in for switching devices: return the previous GPU, which is the only one."""
    return 0


def answering(gpu: Gpu, audience: Audience = _TORCH_ONLY) -> private.Patch:
    """Patch what lies under `torch.cuda`, so that its public functions describe this GPU.

    They stay themselves, since Dynamo folds them to constants only then.
    """

    def describe(device: int) -> types.SimpleNamespace:
        return _properties(gpu)

    def count(real: Callable[[], int]) -> int:
        return real() if has_real_gpu() else int(_is_told_of_gpu(audience))

    if has_real_gpu():
        torch.cuda.init()  # starting later would overwrite a patch
    facts = {
        gpu_facts.DRIVER["_lazy_init"]: lambda: None,
        gpu_facts.DRIVER["_device_count_nvml"]: lambda: -1,
        gpu_facts.CURRENT_DEVICE: lambda: 0,
        gpu_facts.IS_CAPTURING: lambda: False,
    }
    return private.together(
        *(name.replace(fact) for name, fact in facts.items()),
        gpu_facts.DEVICE_COUNT.wrap(count),
        mock.patch.object(torch.cuda, gpu_facts.PROPERTIES, describe, create=True),
    )


@functools.cache
def has_real_gpu() -> bool:
    """Return whether a real GPU is visible. The first call must come before any patch."""
    return torch.cuda.is_available()


def _is_told_of_gpu(audience: Audience) -> bool:
    """Return whether the caller of `torch.cuda` is told of a GPU."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    ours = ("pytest_padmm.simulate", "pytest_padmm._torch")
    frames = list(itertools.dropwhile(lambda f: f.f_globals["__name__"].startswith(ours), frames))
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    asker = next(depth for depth, name in enumerate(modules) if not name.startswith(_QUERY_MODULES))
    if not any(frame.f_code.co_name == "is_available" for frame in frames[:asker]):
        return True
    if is_user_module(modules[asker]):
        is_importing = any(name.startswith("importlib") for name in modules)
        return audience.imports if is_importing else audience.users
    if modules[asker].startswith("torch.utils.data."):
        return audience.data_loaders
    return modules[asker].startswith(gpu_facts.TOLD_OF_GPU)


class _DeviceProperties(types.SimpleNamespace):
    """Properties that Dynamo folds to a constant, like the real ones, with no graph break."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def _properties(gpu: Gpu) -> types.SimpleNamespace:
    gpu_facts.CONSTANT_TYPES.get().add(_DeviceProperties)
    return _DeviceProperties(
        name=gpu.name,
        gcnArchName=gpu.name,
        major=gpu.capability[0],
        minor=gpu.capability[1],
        multi_processor_count=gpu.sms,
        total_memory=gpu.memory_bytes,
        L2_cache_size=gpu.l2_bytes,
        clock_rate=gpu.sm_mhz * 1000,
        memory_clock_rate=gpu.memory_mhz * 1000,
        memory_bus_width=gpu.bus_bits,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=gpu.shared_bytes,
        shared_memory_per_multiprocessor=gpu.shared_bytes + 1024,
        regs_per_multiprocessor=65536,
        max_threads_per_multi_processor=2048,
        max_threads_per_block=1024,
        warp_size=32,
        uuid=uuid.UUID(int=0),
        is_integrated=0,
        is_multi_gpu_board=0,
        pci_bus_id=0,
        pci_device_id=0,
        pci_domain_id=0,
    )


def triton_target(gpu: Gpu) -> Any:
    major, minor = gpu.capability
    return gpu_facts.TRITON_TARGET.get()("cuda", 10 * major + minor, 32)


def _driver(gpu: Gpu) -> types.SimpleNamespace:
    facts = {
        "multiprocessor_count": gpu.sms,
        "sm_clock_rate": gpu.sm_mhz * 1000,
        "mem_clock_rate": gpu.memory_mhz * 1000,
        "mem_bus_width": gpu.bus_bits,
        "max_shared_mem": gpu.shared_bytes,
        "max_num_regs": 65536,
        "warpSize": 32,
    }
    return types.SimpleNamespace(
        utils=types.SimpleNamespace(get_device_properties=lambda device: facts),
        get_current_device=lambda: 0,
        get_current_target=lambda: triton_target(gpu),
        get_device_interface=lambda: torch.cuda,
        get_empty_cache_for_benchmark=lambda: None,
        clear_cache=lambda cache: None,
    )


def _clear_fact_caches() -> None:
    for function in fact_caches():
        function.cache_clear()


@functools.cache
def fact_caches() -> list[Any]:
    """Return the cached functions that may hold facts about a GPU."""
    found = [name.get() for name in gpu_facts.CACHING_FUNCTIONS]
    for module in gpu_facts.CACHING_MODULES:
        name, members = str(module), list(vars(module.get()).values())
        classes = [m for m in members if isinstance(m, type) and m.__module__ == name]
        members += (getattr(m, "__func__", m) for cls in classes for m in vars(cls).values())
        found += [m for m in members if isinstance(m, CACHED_FUNCTION) and m.__module__ == name]
    return found
