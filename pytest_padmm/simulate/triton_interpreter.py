"""Run hand-written Triton kernels on CPU tensors, under Triton's interpreter."""

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._torch import autotuning, eager, private, simulating


def interpreting(
    values: Callable[[torch.Tensor], torch.Tensor | None] = lambda tensor: tensor,
    lose: Callable[[torch.Tensor], None] = lambda tensor: None,
) -> private.Patch:
    """Patch a kernel's launch and its calls of other kernels, as `TRITON_INTERPRET=1` would.

    That variable acts when a kernel is defined, and would reach Inductor's own kernels too. An
    autotuned kernel takes its first config. A launch with a tensor that has no `values` is left
    out, and its tensors `lose` theirs. If Triton launches by another route, it finds no driver.
    """

    def on_a_gpu(args: Any) -> bool:
        return any(tensor.is_cuda for tensor in eager.tensors(args))

    def launch(real: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if on_a_gpu((args, kwargs)):
            return real(kernel, *args, **kwargs)
        tensors = list(eager.tensors((args, kwargs)))
        with simulating.NO_DISPATCH_MODES.get()():
            if any(values(tensor) is None for tensor in tensors):
                for tensor in tensors:
                    lose(tensor)
                return None
            args, kwargs = eager.map_tensors(values, (args, kwargs))
            with simulating.JIT_FUNCTION["__call__"].replace(_call), _interpreted_language():
                return _interpreted(kernel.fn).run(*args, **kwargs)

    def tune(real: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        every = kernel.configs
        kernel.configs = every if on_a_gpu((args, kwargs)) else every[:1]
        try:
            return real(kernel, *args, **kwargs)
        finally:
            kernel.configs = every

    if not simulating.INTERPRETED_FUNCTION.is_expected:
        return private.together()
    return private.together(
        simulating.JIT_FUNCTION["run"].wrap_uncompiled(launch),
        autotuning.RUN_TRITON_AUTOTUNER.wrap_uncompiled(tune),
    )


@contextlib.contextmanager
def _interpreted_language() -> Iterator[None]:
    """Swap all of Triton's builtins at once, and put them back.

    Triton would swap those of `core` at each call of a function such as `tl.sum`, and leave them
    so, after which no kernel compiles.
    """
    modules = {name: sys.modules[name] for name in ("triton.language", "triton.language.core")}
    scope = simulating.SWAP_BUILTINS.get()(types.SimpleNamespace(__globals__=modules))
    try:
        yield
    finally:
        scope.restore()


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    return _interpreted(function.fn).rewrite()(*args, **kwargs)


@functools.cache
def _interpreted(function: Callable[..., Any]) -> Any:
    return simulating.INTERPRETED_FUNCTION.get()(function)
