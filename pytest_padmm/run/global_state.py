"""The settings of torch that decide what a call runs, and that Dynamo guards on."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._torch import eager

_MATMUL, _CUDA = torch.backends.cuda.matmul, torch.backends.cuda
_Setting = tuple[Callable[[], Any], Callable[[Any], object]]


def _attribute(owner: object, name: str) -> _Setting:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


_SETTINGS: list[_Setting] = [
    _attribute(_MATMUL, "allow_bf16_reduced_precision_reduction"),
    _attribute(_MATMUL, "allow_fp16_reduced_precision_reduction"),
    _attribute(_MATMUL, "fp32_precision"),
    _attribute(torch.backends.cudnn.conv, "fp32_precision"),  # type: ignore[attr-defined]
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    (_CUDA.flash_sdp_enabled, _CUDA.enable_flash_sdp),
    (_CUDA.mem_efficient_sdp_enabled, _CUDA.enable_mem_efficient_sdp),
    (_CUDA.math_sdp_enabled, _CUDA.enable_math_sdp),
    (_CUDA.cudnn_sdp_enabled, _CUDA.enable_cudnn_sdp),
]


class GlobalState:
    """The settings as they are now, to repeat a call after the test has changed them."""

    def __init__(self) -> None:
        self._values = [read() for read, _ in _SETTINGS]
        self._function_modes = eager.function_modes()

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for (read, write), value in zip(_SETTINGS, self._values, strict=True):
                if (now := read()) != value:
                    stack.callback(write, now)
                    write(value)
            stack.enter_context(eager.with_function_modes(self._function_modes))
            yield
