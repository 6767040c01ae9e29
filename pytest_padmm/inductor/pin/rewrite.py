"""Pad one matmul of an ATen graph."""

from typing import Any

import torch
from torch.fx import Node

from ...rules.plans import Choice
from ...rules.signature import order
from ..capture.nodes import examples

aten = torch.ops.aten
# A node's notes on its own value. The others, such as its source line, hold for its parts too.
_OWN_NOTES = ("val", "tensor_meta", "eager_input_vals", "unbacked_bindings", "original_aten")


def pad(matmul: Node, choice: Choice, keep_strides: bool) -> None:
    """Replace an mm, addmm or bmm in its graph."""
    (m, k, n), make = choice.padding, _Maker(matmul)
    *bias, left, right = matmul.args
    size = matmul.meta["val"].shape
    with matmul.graph.inserting_before(matmul):
        operands = [make.padded(left, m, k, choice), make.padded(right, k, n, choice)]
        biases = [make.padded_bias(each, size, (m, n)) for each in bias]
        result = make(matmul.target, *biases, *operands, **matmul.kwargs)
        for dim, extra in ((len(size) - 2, m), (len(size) - 1, n)):
            if extra:
                result = make(aten.slice.Tensor, result, dim, 0, size[dim])
        if keep_strides and moves_strides(choice, len(size) == 3):
            result = make(aten.clone.default, result, memory_format=torch.contiguous_format)
    matmul.replace_all_uses_with(result)
    matmul.graph.erase_node(matmul)


def moves_strides(choice: Choice, batched: bool) -> bool:
    m, _, n = choice.padding
    return bool(n or (m and batched))


class _Maker:
    def __init__(self, matmul: Node) -> None:
        self._graph, self._fake_mode = matmul.graph, matmul.meta["val"].fake_mode
        self._notes = {key: note for key, note in matmul.meta.items() if key not in _OWN_NOTES}

    def __call__(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        node = self._graph.call_function(op, args, kwargs)
        with self._fake_mode:
            value = op(*torch.fx.node.map_arg(args, lambda each: each.meta["val"]), **kwargs)
        node.meta.update(self._notes, val=value)
        return node

    def padded(self, matrix: Any, rows: int, columns: int, choice: Choice) -> Any:
        if not (rows or columns):
            return matrix
        matrix = _before_transposing(_before_transposing(matrix)) or matrix
        if choice.own_layout and order(examples(matrix.meta["val"].stride())) == "transposed":
            stored = self._transposed(matrix)
            return self._transposed(
                self(aten.constant_pad_nd.default, stored, [0, rows, 0, columns])
            )
        return self(aten.constant_pad_nd.default, matrix, [0, columns, 0, rows])

    def padded_bias(self, bias: Any, size: torch.Size, padding: tuple[int, int]) -> Any:
        """It grows only along dims that do not broadcast."""
        dims = zip(examples(bias.meta["val"].shape)[::-1], size[::-1], padding[::-1], strict=False)
        widths = [
            w for has, full, extra in dims for w in (0, extra if extra and has == full else 0)
        ]
        return self(aten.constant_pad_nd.default, bias, widths) if any(widths) else bias

    def _transposed(self, matrix: Any) -> Any:
        return _before_transposing(matrix) or self(aten.permute.default, matrix, _swap(matrix))


def _before_transposing(matrix: Any) -> Any:
    """Matmuls that pad one tensor alike then have equal nodes, and share the copy."""
    if matrix and matrix.target is aten.permute.default and list(matrix.args[1]) == _swap(matrix):
        return matrix.args[0]
    return None


def _swap(matrix: Node) -> list[int]:
    *batch, rows, columns = range(matrix.meta["val"].ndim)
    return [*batch, columns, rows]
