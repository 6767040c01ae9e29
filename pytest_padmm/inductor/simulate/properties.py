"""Show Inductor and Triton a GPU that is not there."""

import contextlib
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from ..._torch import gpu_facts, private
from ...rules.gpus import Gpu

_CACHED = type(functools.cache(print))


@contextlib.contextmanager
def pretending(gpu: Gpu) -> Iterator[None]:
    """Patch each function through which Inductor and Triton ask about the GPU.

    Torch caches many of the answers, so those caches are cleared before and after. If torch asks
    by a new route, it finds no driver and the compile fails; beside a real GPU it would get that
    GPU's answer, which the test of agreement with an H100 is there to see.
    """
    properties = _properties(gpu)
    really_available = torch.cuda.is_available

    def available() -> bool:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return caller.startswith(gpu_facts.BELIEVERS) or really_available()

    facts = {
        gpu_facts.CUDA["is_available"]: available,
        gpu_facts.CUDA["device.__enter__"]: lambda self: None,
        gpu_facts.CUDA["device.__exit__"]: lambda self, *error: False,
        gpu_facts.CUDA["current_device"]: lambda: 0,
        gpu_facts.CUDA["get_device_properties"]: lambda device=None: properties,
        gpu_facts.CUDA["get_device_capability"]: lambda device=None: gpu.capability,
        gpu_facts.CUDA["get_device_name"]: lambda device=None: gpu.name,
        gpu_facts.CUDA["is_tf32_supported"]: lambda: True,
        gpu_facts.MAX_CLOCK_RATE: lambda device=None: gpu.sm_mhz,
        gpu_facts.INTERFACE["is_available"]: staticmethod(lambda: True),
        gpu_facts.INTERFACE["current_device"]: staticmethod(lambda: 0),
        gpu_facts.INTERFACE["is_bf16_supported"]: staticmethod(
            lambda including_emulation=False: True
        ),
        gpu_facts.INTERFACE["get_device_properties"]: staticmethod(lambda device=None: properties),
        gpu_facts.INTERFACE["Worker.get_device_properties"]: staticmethod(
            lambda device=None: properties
        ),
        gpu_facts.TRITON_DRIVER: _driver(gpu),
        gpu_facts.ACCELERATOR: lambda: torch.device("cuda", 0),
    }
    _forget()
    try:
        with private.together(*(name.replace(fact) for name, fact in facts.items())):
            yield
    finally:
        _forget()


def _properties(gpu: Gpu) -> types.SimpleNamespace:
    return types.SimpleNamespace(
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
    )


def _forget() -> None:
    for function in remembering():
        function.cache_clear()


@functools.cache
def remembering() -> list[Any]:
    """The cached functions that may hold facts about a GPU."""
    found = [name.get() for name in gpu_facts.REMEMBERING_FUNCTIONS]
    for module in gpu_facts.REMEMBERING_MODULES:
        name, members = str(module), list(vars(module.get()).values())
        classes = [m for m in members if isinstance(m, type) and m.__module__ == name]
        members += (getattr(m, "__func__", m) for cls in classes for m in vars(cls).values())
        found += [m for m in members if isinstance(m, _CACHED) and m.__module__ == name]
    return found
