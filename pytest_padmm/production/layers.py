"""The aligned form of `nn.Linear` and of transformers' `Conv1D`."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._torch import modules
from ..errors import AlignWarning
from . import optimizers, storage
from .padded_linear import padded_linear

Features = tuple[int, int]  # in and out
_in_function_transform = modules.IN_FUNCTION_TRANSFORM.get()


def kind_of(layer: nn.Module) -> type[nn.Module] | None:
    """`nn.Linear` or `Conv1D`, if the layer is one. transformers is never imported for it."""
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)
    return next((kind for kind in (nn.Linear, conv1d) if isinstance(layer, kind)), None)


def features(layer: Any) -> Features | None:
    """Of a linear layer, or of another library's stand-in for one."""
    if kind_of(layer) not in (None, nn.Linear):
        return layer.nx, layer.nf
    sizes: Any = tuple(getattr(layer, name, None) for name in ("in_features", "out_features"))
    return sizes if all(isinstance(size, int) for size in sizes) else None


def weight_shape(layer: nn.Module, sizes: Features) -> tuple[int, int]:
    return sizes[::-1] if isinstance(layer, nn.Linear) else sizes


def convert(layer: Any, padded: Features) -> None:
    if not isinstance(layer, AlignedLayer):
        layer.__class__ = _aligned_class(layer.__class__)
    layer.padded_features = padded
    layer.store_padded()


class AlignedLayer(nn.Module):
    """Goes before a layer's own class, and multiplies by the padded weight while there is one.

    Whenever there is none, the layer's own `forward` runs: slower, and never wrong.
    """

    weight: Tensor
    bias: Tensor | None
    padded_features: Features
    contiguous_output = True

    def forward(self, input: Tensor) -> Any:
        weight, bias = self.weight, self.bias
        # These would take the padded tensor for a constant.
        traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        traced = traced or _is_exporting() or _in_function_transform()
        if traced or type(weight) is not nn.Parameter or input.is_nested:
            return super().forward(input)
        padded = storage.padded_at_this_call(weight)
        if padded is None:
            _warn_of_replaced_weight()
            return super().forward(input)

        matrix = storage.widened(weight, padded)
        if not isinstance(self, nn.Linear):
            matrix, weight = matrix.t(), weight.t()
        n, k = weight.shape
        if input.shape[-1] != k:
            return super().forward(input)  # which raises torch's own error
        more_n = matrix.shape[0] - n
        if more_n and bias is not None:
            padded = storage.padded_at_this_call(bias)
            if padded is not None and padded.shape[0] == n + more_n:
                bias = storage.widened(bias, padded)
            else:
                bias = F.pad(bias, (0, more_n))
        return padded_linear(input, matrix, bias, n, self.contiguous_output)

    def store_padded(self) -> None:
        sizes = features(self)
        if sizes is None or not is_plain(self.weight):
            return
        shapes: list[tuple[Tensor, tuple[int, ...], tuple[int, ...]]] = [
            (self.weight, weight_shape(self, sizes), weight_shape(self, self.padded_features))
        ]
        if self.bias is not None and self.padded_features[1] != sizes[1]:
            shapes.append((self.bias, sizes[1:], self.padded_features[1:]))
        for parameter, shape, padded in shapes:
            fits = parameter.shape == shape and all(map(int.__le__, shape, padded))
            if fits and is_plain(parameter) and storage.has_own_memory(parameter):
                storage.store(parameter, padded)
                if not parameter.is_contiguous():
                    optimizers.watch_steps()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to` and its like give each parameter new memory of its own size, so pad that again."""
        moved = any(map(storage.was_converted, self.parameters()))  # by a layer that it is tied to

        def convert(tensor: Tensor) -> Tensor:
            nonlocal moved
            result = fn(tensor)
            moved |= result is not tensor
            return result

        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        if moved:
            self.store_padded()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.store_padded()

    def __reduce_ex__(self, protocol: object) -> Any:
        """The class is made at run time, so pickle cannot find it by name."""
        state = self.__getstate__()  # type: ignore[no-untyped-call]
        return _blank, (type(self).__bases__[1],), state

    def __repr__(self) -> str:
        return "{} stored as {} -> {}".format(super().__repr__(), *self.padded_features)


def is_plain(tensor: Tensor) -> bool:
    floats = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    return (
        type(tensor) is nn.Parameter and tensor.dtype in floats and tensor.layout == torch.strided
    )


@functools.cache
def _aligned_class(original: type) -> type[AlignedLayer]:
    """It keeps the name, by which initialisers and adapters often pick layers."""
    return type(original.__name__, (AlignedLayer, original), {"__module__": __name__})


def _blank(original: type) -> AlignedLayer:
    return object.__new__(_aligned_class(original))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn_of_replaced_weight() -> None:
    """Dynamo calls it while tracing, and leaves it out of the graph."""
    text = "the weight of an aligned layer was replaced, so it runs unpadded: call align again"
    warnings.warn(text, AlignWarning, stacklevel=1)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Called, and not traced: torch 2.11's Dynamo takes it for true in any compile."""
    return torch.compiler.is_exporting()
