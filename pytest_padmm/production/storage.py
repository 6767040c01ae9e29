"""Keep a parameter in the corner of a larger tensor of zeros.

The parameter stays the same object, with its shape and its values, and only its memory moves. So
whatever reads or writes it, be it an optimizer, a checkpoint or a tied embedding, finds what it
always did, and cannot reach the padding. Only the layer's own matmul uses the padded tensor.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._torch import modules

# The padded tensor hangs on the parameter, so tied layers share it, and it is freed with it.
_PADDED = "padmm_padded"


def store(parameter: Tensor, shape: Sequence[int]) -> None:
    """Move the parameter into a padded tensor, unless it is in one of that shape."""
    if (padded := padded_of(parameter)) is not None and padded.shape == tuple(shape):
        return
    with torch.inference_mode(parameter.is_inference()), torch.no_grad():
        zeros = parameter.new_zeros(shape)
        parameter.data = corner(zeros, parameter.shape).copy_(parameter)
        # A view of the parameter shares its version counter, so autograd still refuses a backward
        # pass after an update. As a Parameter it has static sizes, and autocast caches its cast.
        whole = parameter.detach().as_strided(zeros.shape, zeros.stride())
        setattr(parameter, _PADDED, nn.Parameter(whole))


def padded_of(parameter: Tensor | None) -> Tensor | None:
    """The padded tensor, if the parameter is still its corner. Assigning to `.data` moves it.

    Compiled code calls it for each parameter before its first kernel, so it asks little.
    """
    padded: Tensor | None = getattr(parameter, _PADDED, None)
    if padded is None or type(parameter) is not nn.Parameter:
        return None
    address = parameter.data_ptr()  # always 0 on the meta device
    if address == padded.data_ptr() and parameter.dtype is padded.dtype:
        is_shared = address or parameter.untyped_storage() is padded.untyped_storage()
        return padded if is_shared and parameter.stride() == padded.stride() else None
    if was_converted(parameter):
        delattr(parameter, _PADDED)  # or an offloaded weight would go on holding its GPU memory
    return None


def padded_at_this_call(parameter: Any) -> Tensor | None:
    """`padded_of`, for code that may be compiled.

    Dynamo has no guard on where a tensor's memory is, so after `weight.data = other` compiled code
    would go on reading the old padded tensor. But it does not trace an attribute of a tensor: it
    reads it in its guards at every call. So `nn.Parameter` is given one property, and a weight that
    has moved fails a guard. If Dynamo comes to trace the property, the tests that compile an
    aligned layer with `fullgraph` fail.
    """
    is_padded = type(parameter) is nn.Parameter and parameter.padmm_is_padded  # type: ignore[attr-defined]
    return getattr(parameter, _PADDED) if is_padded else None


def _is_padded(parameter: Tensor) -> bool:
    return padded_of(parameter) is not None


nn.Parameter.padmm_is_padded = property(_is_padded)  # type: ignore[attr-defined]


def has_own_memory(parameter: Tensor) -> bool:
    """Whether it is more than a part of someone else's buffer, which it would have to leave."""
    padded = getattr(parameter, _PADDED, parameter)  # pickle gives that a storage of its own
    return parameter.untyped_storage().nbytes() in (parameter.nbytes, padded.nbytes)


def was_converted(parameter: Tensor) -> bool:
    """Whether it was stored padded, and has since got another dtype or device."""
    padded = getattr(parameter, _PADDED, parameter)
    return (parameter.dtype, parameter.device) != (padded.dtype, padded.device)


# Compiled code calls these through the property, and Dynamo would compile them too, with a break.
for _function in (_is_padded, padded_of, was_converted):
    modules.SKIP_CODE.get()(_function.__code__)


def corner(padded: Tensor, shape: Sequence[int]) -> Tensor:
    return padded[tuple(slice(size) for size in shape)]


def widened(parameter: Tensor, padded: Tensor) -> Tensor:
    """The padded tensor, with its gradient going to the parameter."""
    if not torch.is_grad_enabled():
        return padded
    if not parameter.requires_grad:
        return padded.detach()
    return _Widen.apply(parameter, padded.detach())  # type: ignore[no-any-return]


class _Widen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parameter: Tensor, padded: Tensor) -> Tensor:
        ctx.shape = parameter.shape
        return padded.view_as(padded)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return corner(gradient, ctx.shape).contiguous(), None


def is_in_shared_memory(parameter: Tensor) -> bool:
    return parameter.device.type == "cpu" and parameter.is_shared()
