"""Compute on the CPU the ops that only a GPU has kernels for."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._torch import eager, simulating

aten = torch.ops.aten
_OPERANDS = ("query", "key", "value", "attn_bias")


class CpuKernels:
    """CPU kernels for GPU-only ops. Fused attention runs as math attention, with its draws.

    Attention's seed is the number of a random state that is kept here for the backward pass. All
    else that it saves for that pass is NaN, so that any other use of it shows.
    """

    def __init__(self) -> None:
        self._states: list[torch.Tensor] = []

    def of(self, op: Any) -> Callable[..., Any]:
        if op in _attention_ops(backward=False):
            return functools.partial(self._attention, op)
        if op in _attention_ops(backward=True):
            return functools.partial(self._attention_backward, op)
        if op in (aten.mm.dtype, aten.bmm.dtype):
            return lambda a, b, dtype: (a.float() @ b.float()).to(dtype)
        kernel: Callable[..., Any] = op
        return kernel

    def _attention(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        given = simulating.named(op, args, kwargs)
        if given["dropout_p"]:
            self._states.append(torch.get_rng_state())

        def filled(tensor: torch.Tensor) -> torch.Tensor:
            value = torch.nan if tensor.is_floating_point() else max(len(self._states) - 1, 0)
            return torch.full_like(tensor, value, device="cpu")

        output, *others = eager.map_tensors(filled, _shapes(op, args, kwargs))
        return output.copy_(_math(given)), *others

    def _attention_backward(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        given = simulating.named(op, args, kwargs)
        shapes = dict(zip(_OPERANDS, _shapes(op, args, kwargs), strict=False))
        wanted = [name for name, shape in shapes.items() if shape is not None]
        with self._drawing_again(given), simulating.NO_AUTOCAST.get()():

            def forward(*operands: torch.Tensor) -> torch.Tensor:
                return _math(given | dict(zip(wanted, operands, strict=True)))

            with simulating.differentiating():
                operands = [given[name].detach().requires_grad_() for name in wanted]
                output_gradient = next(iter(given.values()))
                found = torch.autograd.grad(forward(*operands), operands, output_gradient)
        gradients = {
            name: torch.empty_like(shapes[name], device="cpu").copy_(gradient)
            for name, gradient in zip(wanted, found, strict=True)
        }
        return tuple(map(gradients.get, shapes))

    @contextlib.contextmanager
    def _drawing_again(self, given: dict[str, Any]) -> Iterator[None]:
        with torch.random.fork_rng([]):
            if given["dropout_p"]:
                torch.set_rng_state(self._states[given["philox_seed"].flatten()[0].item()])
            yield


@functools.cache
def _attention_ops(backward: bool) -> set[Any]:
    names = simulating.FUSED_ATTENTION_BACKWARD if backward else simulating.FUSED_ATTENTION
    return {name.get() for name in names.values()}


def _shapes(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def hollow(t: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="meta")

    args, kwargs = eager.map_tensors(hollow, (args, kwargs))
    return op(*args, **kwargs)


def _math(given: dict[str, Any]) -> torch.Tensor:
    output: torch.Tensor = simulating.MATH_ATTENTION.get()(
        *map(given.get, (*_OPERANDS, "dropout_p", "is_causal")),
        scale=given["scale"],
        enable_gqa=True,
    )[0]
    return output
