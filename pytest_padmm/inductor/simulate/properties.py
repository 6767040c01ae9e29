"""Show Inductor and Triton a GPU that is not there."""

import contextlib
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from ..._torch import private
from ...rules.gpus import Gpu

_CACHED = type(functools.cache(print))
_INTERFACE = "torch._dynamo.device_interface:CudaInterface"
_ACCELERATOR = "torch._inductor.utils:_current_accelerator_device"  # from 2.15
# Only these are told that CUDA is available. Autograd, fake tensors and the random
# generators would go on to use it.
_BELIEVERS = ("torch._inductor.", "torch.utils._triton")
# Modules whose cached functions remember facts about the GPU. tests/test_simulated.py
# fails if another cached function reads one.
_REMEMBERING = (
    "torch._inductor.codegen.cuda.cuda_env",
    "torch._inductor.runtime.hints",
    "torch._inductor.utils",
    "torch._utils_internal",
    "torch.utils._triton",
)
_ALSO_REMEMBERING = (
    "torch._inductor.codecache:CacheBase.get_system",
    "torch._inductor.fx_passes.pad_mm:get_pad_cache",
)


@contextlib.contextmanager
def pretending(gpu: Gpu) -> Iterator[None]:
    properties = _properties(gpu)
    really_available = torch.cuda.is_available

    def available() -> bool:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return caller.startswith(_BELIEVERS) or really_available()

    facts = {
        "torch.cuda:is_available": available,
        "torch.cuda:device.__enter__": lambda self: None,
        "torch.cuda:device.__exit__": lambda self, *error: False,
        "torch.cuda:current_device": lambda: 0,
        "torch.cuda:get_device_properties": lambda device=None: properties,
        "torch.cuda:get_device_capability": lambda device=None: gpu.capability,
        "torch.cuda:get_device_name": lambda device=None: gpu.name,
        "torch.cuda:is_tf32_supported": lambda: True,
        "torch._utils_internal:max_clock_rate": lambda device=None: gpu.sm_mhz,
        f"{_INTERFACE}.is_available": staticmethod(lambda: True),
        f"{_INTERFACE}.current_device": staticmethod(lambda: 0),
        f"{_INTERFACE}.is_bf16_supported": staticmethod(lambda including_emulation=False: True),
        f"{_INTERFACE}.get_device_properties": staticmethod(lambda device=None: properties),
        f"{_INTERFACE}.Worker.get_device_properties": staticmethod(lambda device=None: properties),
        "triton.runtime:driver._active": _driver(gpu),
    }
    if private.exists(_ACCELERATOR):
        facts[_ACCELERATOR] = lambda: torch.device("cuda", 0)
    _forget()
    try:
        with private.together(*(private.replace(name, fact) for name, fact in facts.items())):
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
    return private.find("triton.backends.compiler:GPUTarget")("cuda", 10 * major + minor, 32)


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
    found = [private.find(name) for name in _ALSO_REMEMBERING]
    for name in _REMEMBERING:
        members = list(vars(private.find(f"{name}:")).values())
        classes = [m for m in members if isinstance(m, type) and m.__module__ == name]
        members += (getattr(m, "__func__", m) for cls in classes for m in vars(cls).values())
        found += [m for m in members if isinstance(m, _CACHED) and m.__module__ == name]
    return found
