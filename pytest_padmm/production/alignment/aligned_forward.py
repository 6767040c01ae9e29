"""The `forward` of an aligned layer.

It is an attribute of the layer, which so keeps its type. It holds no tensor and reads the layer's
parameters at each call, so nothing that is done to them can leave it with stale values.
"""

import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import has_static_value

from ..._torch import ops
from ...errors import AlignWarning
from . import returned
from .linear_forms import FEW_ROWS, LinearCall, LinearForm, best_form, fold_factor
from .linear_layers import stock_forward
from .padded_linear import padded_linear

_unsafe_view = ops.UNSAFE_VIEW.get()


class AlignedForward:
    """Pad a layer's matmul where that pays, and call the layer's own `forward` elsewhere.

    Pickled models name this class and `new_aligned_layer`, so both must stay importable from here.
    """

    def __init__(self, layer: nn.Module, contiguous: bool = True) -> None:
        self._layer = weakref.ref(layer)  # a cycle would keep a dropped model's memory in use
        self._stock_forward = stock_forward(layer)
        self.contiguous = contiguous

    def forward(self, input: Tensor) -> Any:
        layer: Any = self._layer()
        if layer is None:
            raise ReferenceError("the aligned layer of this `forward` no longer exists")
        forward = type(layer).forward
        if forward is not self._stock_forward or not _can_pad(layer, input):
            return forward(layer, input)

        is_linear = isinstance(layer, nn.Linear)
        weight, bias = layer.weight, layer.bias
        n, k = weight.shape if is_linear else weight.shape[::-1]
        if input.shape[-1] != k or (bias is not None and bias.shape != (n,)):
            return forward(layer, input)
        dtype = _matmul_dtype(input.device.type, weight.dtype, input.dtype)
        if dtype is None:
            return forward(layer, input)

        count, casts = input.shape[:-1].numel(), dtype != weight.dtype
        training = torch.is_grad_enabled() and (weight.requires_grad or input.requires_grad)
        compiled = torch.compiler.is_compiling()
        static_count = int(count) if has_static_value(count) else None
        form, padded_k, padded_n = _choose(
            static_count, k, n, dtype.itemsize, is_linear, casts, compiled, training
        )
        if form is None:
            return forward(layer, input)

        matrix = weight.to(dtype) if is_linear else weight.to(dtype).t()
        rows = input.reshape(-1, k).to(dtype)
        output = padded_linear(form, rows, matrix, bias, (padded_k, padded_n), self.contiguous)
        if not compiled:  # a plain layer's output is no view, which FSDP and in-place ops rely on
            return _unsafe_view(output, (*input.shape[:-1], n))
        output = output.view(*input.shape[:-1], n)
        if self.contiguous and padded_n > n and not training and form != "transposed":
            # Making a large result contiguous costs more than Inductor's padding of the weight.
            most_rows = FEW_ROWS if casts else k
            return returned.unless_returned(output, forward(layer, input), most_rows * n)
        return output

    def __reduce__(self) -> Any:
        return AlignedForward, (self._layer(), self.contiguous)

    def attach(self) -> None:
        """Become the layer's `forward`, and make `copy` and `pickle` align each copy anew."""
        layer: Any = self._layer()
        layer.__dict__ = _LayerAttributes(
            vars(layer), forward=self.forward, __reduce_ex__=self.reduce_layer
        )

    def detach(self) -> None:
        layer: Any = self._layer()
        layer.__dict__ = vars(layer).copy()

    def reduce_layer(self, protocol: int) -> Any:
        layer: Any = self._layer()
        return new_aligned_layer, (type(layer), self.contiguous), layer.__getstate__()


class _LayerAttributes(dict[str, Any]):
    """An aligned layer's `__dict__`, whose copies leave out the methods of its `AlignedForward`.

    `nn.DataParallel` and meta-learning libraries clone a layer by copying its `__dict__`. With
    those methods, the clone would use the original's weights. Without them, it is a plain layer.
    """

    def copy(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in super().items()
            if key not in ("forward", "__reduce_ex__") or _owner_of(value) is None
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()


def new_aligned_layer(kind: type[nn.Module], contiguous: bool) -> nn.Module:
    """Make an aligned layer with no state, for `copy` and `pickle` to fill."""
    layer = object.__new__(kind)
    AlignedForward(layer, contiguous).attach()
    return layer


def aligned_forward_of(layer: nn.Module) -> AlignedForward | None:
    return _owner_of(vars(layer).get("forward"))


def _owner_of(method: object) -> AlignedForward | None:
    owner = getattr(method, "__self__", None)
    return owner if isinstance(owner, AlignedForward) else None


def _can_pad(layer: Any, input: Any) -> bool:
    """Return whether the operands are ordinary tensors, and no exporter is recording the call."""
    if type(input) is not Tensor or input.is_nested or input.layout != torch.strided:
        return False
    if torch.jit.is_tracing() or _is_exporting():  # type: ignore[attr-defined, no-untyped-call]
        return False
    if hasattr(layer, "parametrizations"):  # reading such a weight may have side effects
        return False
    weight = layer.weight
    if type(weight) is not nn.Parameter:
        _warn_of_subclass(type(weight))
        return False
    return input.ndim > 0 and weight.ndim == 2 and weight.layout == torch.strided


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _matmul_dtype(device: str, weight: torch.dtype, input: torch.dtype) -> torch.dtype | None:
    """Return the dtype that is multiplied, or None if its kernels gain nothing from alignment."""
    floats = (torch.float16, torch.bfloat16, torch.float32)
    if weight not in floats or input not in floats:
        return None
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        weight = input = torch.get_autocast_dtype(device)
    uses_tensor_cores = weight.itemsize == 2 or torch.backends.cuda.matmul.fp32_precision == "tf32"
    return weight if weight == input and uses_tensor_cores else None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _choose(*fields: Any) -> tuple[LinearForm | None, int, int]:
    """Return the form for a `LinearCall` of these fields, and the k and n that it multiplies."""
    call = LinearCall(*fields)
    form = best_form(call)
    if form == "folded":
        return form, call.k * fold_factor(call.k, call.itemsize), call.n
    return form, call.padded_k, call.padded_n


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn_of_subclass(kind: type) -> None:
    if hasattr(kind, "__tensor_flatten__"):
        text = f"the weight of an aligned layer is now a {kind.__name__}, so it runs unpadded"
        warnings.warn(text, AlignWarning, stacklevel=1)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Ask outside the trace, since torch 2.11's Dynamo answers true in every compile."""
    return torch.compiler.is_exporting()
