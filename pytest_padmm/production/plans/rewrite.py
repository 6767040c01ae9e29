"""Pad one matmul of an ATen graph, or give it another form."""

from typing import Any

import torch
from torch.fx import Node

from ...matmuls import template_ops
from ...matmuls.nodes import dims, examples, signature
from ...matmuls.sites import Site, site_of
from ...rules.plans import Treatment, split_point
from ...rules.shapes import NO_PADDING
from ...rules.signature import order

aten = torch.ops.aten
# The keys of `meta` that describe a node's own value. Its replacements inherit all the others.
_OWN_META = ("val", "tensor_meta", "eager_input_vals", "unbacked_bindings", "original_aten")


def apply_treatment(matmul: Node, treatment: Treatment, keep_strides: bool) -> None:
    """Rewrite an mm, addmm or bmm as a plan's entry says. A dynamic size is not padded."""
    padding, form, own_layout = treatment.padding, treatment.form, treatment.own_layout
    m, k, n = (x if isinstance(d, int) else 0 for d, x in zip(dims(matmul), padding, strict=True))
    if form == "split" and _split_point(matmul):
        _split(matmul, Treatment((0, 0, n), own_layout=own_layout), keep_strides)
        return
    if form == "transposed":
        matmul, m, n = _transpose(matmul, keep_strides), n, m
        keep_strides = False
    treatment = Treatment((m, k, n), own_layout=own_layout)
    site_of(matmul).note(pinned=treatment)
    if any(treatment.padding):
        with matmul.graph.inserting_before(matmul):
            padded = _padded_matmul(matmul, treatment)
            _replace(matmul, _unpad(padded, matmul, treatment, keep_strides))
        matmul = padded
    if form == "template":
        _use_template(matmul)


def _padded_matmul(matmul: Node, treatment: Treatment) -> Node:
    (m, k, n), make = treatment.padding, _NodeMaker(matmul)
    *bias, left, right = matmul.args
    operands = [make.padded(left, m, k, treatment), make.padded(right, k, n, treatment)]
    biases = [make.padded_bias(each, matmul.meta["val"].shape, (m, n)) for each in bias]
    return make(matmul.target, *biases, *operands, **matmul.kwargs)


def _unpad(result: Node, matmul: Node, treatment: Treatment, keep_strides: bool) -> Node:
    """Slice a padded result down to the matmul's own size."""
    (m, _, n), make, size = treatment.padding, _NodeMaker(matmul), matmul.meta["val"].shape
    for dim, extra in ((len(size) - 2, m), (len(size) - 1, n)):
        if extra:
            result = make(aten.slice.Tensor, result, dim, 0, size[dim])
    if keep_strides and moves_strides(treatment, len(size) == 3):
        result = make(aten.clone.default, result, memory_format=torch.contiguous_format)
    return result


def _split(matmul: Node, treatment: Treatment, keep_strides: bool) -> None:
    """Multiply by B's aligned columns and by the few others apart, and pad only those.

    The parts are joined with their padding, so Inductor has both write into one aligned buffer.
    If it were cut off first, each kernel that reads the result would choose between two buffers at
    every element, which triples the time of a log-softmax.
    """
    n, point = matmul.meta["val"].shape[-1], _split_point(matmul)
    make = _NodeMaker(matmul, same_site=False)
    *bias, left, right = matmul.args
    with matmul.graph.inserting_before(matmul):
        parts = []
        for span, own in (((0, point), Treatment(NO_PADDING)), ((point, n), treatment)):
            *biases, columns = (make.columns(each, n, span) for each in (*bias, right))
            part = make(matmul.target, *biases, left, columns, **matmul.kwargs)
            site_of(part).note(pinned=own)
            parts.append(_padded_matmul(part, own))
            matmul.graph.erase_node(part)
        joined = make(aten.cat.default, parts, matmul.meta["val"].ndim - 1)
        _replace(matmul, _unpad(joined, matmul, treatment, keep_strides))


def _split_point(matmul: Node) -> int:
    """Return the column at which to split, or 0 if there is nothing to split."""
    n = matmul.meta["val"].shape[-1]
    return split_point(n, signature(matmul).dtype) % n if isinstance(n, int) else 0


def _transpose(matmul: Node, keep_strides: bool) -> Node:
    """Compute (B' A')', whose rows are M long and not N, and return that matmul."""
    make = _NodeMaker(matmul, same_site=False)
    *bias, left, right = matmul.args
    with matmul.graph.inserting_before(matmul):
        operands = [make.transposed(each) for each in (*map(make.matrix, bias), right, left)]
        swapped = make(matmul.target, *operands, **matmul.kwargs)
        result = make.transposed(swapped)
        if keep_strides:
            result = make(aten.clone.default, result, memory_format=torch.contiguous_format)
    _replace(matmul, result)
    return swapped


def _use_template(matmul: Node) -> None:
    """Multiply with a Triton template, and add a bias afterwards, which Inductor fuses into it."""
    template_ops.register_lowering()
    make = _NodeMaker(matmul)
    *bias, left, right = matmul.args
    alpha, beta = (matmul.kwargs.get(name, 1) for name in ("alpha", "beta"))
    with matmul.graph.inserting_before(matmul):
        op = template_ops.BMM if matmul.target is aten.bmm.default else template_ops.MM
        result = make(op, left, right)
        if alpha != 1:
            result = make(aten.mul.Tensor, result, alpha)
        if bias and beta != 0:
            result = make(aten.add.Tensor, result, *bias, alpha=beta)
    _replace(matmul, result)


def _replace(matmul: Node, result: Node) -> None:
    matmul.replace_all_uses_with(result)
    matmul.graph.erase_node(matmul)


def moves_strides(treatment: Treatment, batched: bool) -> bool:
    """Return whether the padding changes the strides of the result."""
    m, _, n = treatment.padding
    return bool(n or (m and batched))


class _NodeMaker:
    """Adds the nodes that replace a matmul, each with its fake value and the matmul's `meta`.

    A matmul of other sizes needs `same_site=False`, or the difference would be taken for padding.
    """

    def __init__(self, matmul: Node, same_site: bool = True) -> None:
        self._graph, self._fake_mode = matmul.graph, matmul.meta["val"].fake_mode
        self._meta = {
            key: value
            for key, value in matmul.meta.items()
            if key not in _OWN_META and (same_site or not isinstance(value, Site))
        }

    def __call__(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        node = self._graph.call_function(op, args, kwargs)
        with self._fake_mode:
            value = op(*torch.fx.node.map_arg(args, lambda each: each.meta["val"]), **kwargs)
        node.meta.update(self._meta, val=value)
        return node

    def padded(self, matrix: Any, rows: int, columns: int, treatment: Treatment) -> Any:
        if not (rows or columns):
            return matrix
        matrix = _untransposed(_untransposed(matrix)) or matrix
        if treatment.own_layout and order(examples(matrix.meta["val"].stride())) == "transposed":
            stored = self.transposed(matrix)
            return self.transposed(
                self(aten.constant_pad_nd.default, stored, [0, rows, 0, columns])
            )
        return self(aten.constant_pad_nd.default, matrix, [0, columns, 0, rows])

    def padded_bias(self, bias: Any, size: torch.Size, padding: tuple[int, int]) -> Any:
        """Pad a bias along the dims that do not broadcast."""
        axes = zip(examples(bias.meta["val"].shape)[::-1], size[::-1], padding[::-1], strict=False)
        widths = []
        for length, full, extra in axes:
            widths += [0, extra if extra and length == full else 0]
        return self(aten.constant_pad_nd.default, bias, widths) if any(widths) else bias

    def columns(self, tensor: Any, n: int, span: tuple[int, int]) -> Any:
        """Slice out some columns. A bias that broadcasts along N stays whole."""
        shape = tensor.meta["val"].shape
        is_full = examples(shape[-1:]) == (n,)
        return self(aten.slice.Tensor, tensor, len(shape) - 1, *span) if is_full else tensor

    def matrix(self, bias: Any) -> Any:
        while bias.meta["val"].ndim < 2:
            bias = self(aten.unsqueeze.default, bias, 0)
        return bias

    def transposed(self, matrix: Any) -> Any:
        return _untransposed(matrix) or self(aten.permute.default, matrix, _transposed_dims(matrix))


def _untransposed(matrix: Any) -> Any:
    """Return the input of a node that is a transpose, and None for any other node.

    Skipping two transposes gives equal nodes to matmuls that pad one tensor, so they share a copy.
    """
    is_permute = matrix is not None and matrix.target is aten.permute.default
    if is_permute and list(matrix.args[1]) == _transposed_dims(matrix):
        return matrix.args[0]
    return None


def _transposed_dims(matrix: Node) -> list[int]:
    *batch, rows, columns = range(matrix.meta["val"].ndim)
    return [*batch, columns, rows]
