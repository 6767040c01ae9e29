"""Pad one matmul of an ATen graph, or give it another form."""

from typing import Any

import torch
from torch.fx import Node

from ...matmuls import template_ops
from ...matmuls.nodes import dims, examples, signature
from ...matmuls.sites import Site, site_of
from ...rules.plans import AS_IT_IS, Treatment, split_point
from ...rules.signature import order

aten = torch.ops.aten
# A node's notes on its own value. The others, such as its source line, hold for its parts too.
_OWN_NOTES = ("val", "tensor_meta", "eager_input_vals", "unbacked_bindings", "original_aten")


def treat(matmul: Node, treatment: Treatment, keep_strides: bool) -> None:
    """Do to an mm, addmm or bmm what an entry of a plan says. A dynamic size is not padded."""
    padding, form, own_layout = treatment.padding, treatment.form, treatment.own_layout
    m, k, n = (x if isinstance(d, int) else 0 for d, x in zip(dims(matmul), padding, strict=True))
    if form == "split" and _split_point(matmul):
        split(matmul, Treatment((0, 0, n), own_layout=own_layout), keep_strides)
        return
    if form == "transposed":
        matmul, m, n = transpose(matmul, keep_strides), n, m
        keep_strides = False
    treatment = Treatment((m, k, n), own_layout=own_layout)
    site_of(matmul).note(pinned=treatment)
    matmul = pad(matmul, treatment, keep_strides)
    if form == "template":
        to_template(matmul)


def pad(matmul: Node, treatment: Treatment, keep_strides: bool) -> Node:
    """Replace an mm, addmm or bmm in its graph, and return the padded one."""
    if not any(treatment.padding):
        return matmul
    with matmul.graph.inserting_before(matmul):
        padded = _padded(matmul, treatment)
        _replace(matmul, _cut(padded, matmul, treatment, keep_strides))
    return padded


def _padded(matmul: Node, treatment: Treatment) -> Node:
    (m, k, n), make = treatment.padding, _Maker(matmul)
    *bias, left, right = matmul.args
    operands = [make.padded(left, m, k, treatment), make.padded(right, k, n, treatment)]
    biases = [make.padded_bias(each, matmul.meta["val"].shape, (m, n)) for each in bias]
    return make(matmul.target, *biases, *operands, **matmul.kwargs)


def _cut(result: Node, matmul: Node, treatment: Treatment, keep_strides: bool) -> Node:
    """The part of a padded result that is the matmul's."""
    (m, _, n), make, size = treatment.padding, _Maker(matmul), matmul.meta["val"].shape
    for dim, extra in ((len(size) - 2, m), (len(size) - 1, n)):
        if extra:
            result = make(aten.slice.Tensor, result, dim, 0, size[dim])
    if keep_strides and moves_strides(treatment, len(size) == 3):
        result = make(aten.clone.default, result, memory_format=torch.contiguous_format)
    return result


def split(matmul: Node, treatment: Treatment, keep_strides: bool) -> None:
    """Multiply by B's aligned columns and by the few others apart, and pad only those.

    The parts are joined with their padding, so Inductor has both write into one aligned buffer.
    Were it cut off first, each kernel that reads the result would choose between two buffers at
    every element, which triples the time of a log-softmax.
    """
    n, point = matmul.meta["val"].shape[-1], _split_point(matmul)
    make = _Maker(matmul, same_site=False)
    *bias, left, right = matmul.args
    with matmul.graph.inserting_before(matmul):
        parts = []
        for span, own in (((0, point), AS_IT_IS), ((point, n), treatment)):
            *biases, columns = (make.columns(each, n, span) for each in (*bias, right))
            part = make(matmul.target, *biases, left, columns, **matmul.kwargs)
            site_of(part).note(pinned=own)
            parts.append(_padded(part, own))
            matmul.graph.erase_node(part)
        joined = make(aten.cat.default, parts, matmul.meta["val"].ndim - 1)
        _replace(matmul, _cut(joined, matmul, treatment, keep_strides))


def _split_point(matmul: Node) -> int:
    """0 if there is nothing to split."""
    n = matmul.meta["val"].shape[-1]
    return split_point(n, signature(matmul).dtype) % n if isinstance(n, int) else 0


def transpose(matmul: Node, keep_strides: bool) -> Node:
    """Compute (B' A')', whose rows are M long and not N, and return that matmul."""
    make = _Maker(matmul, same_site=False)
    *bias, left, right = matmul.args
    with matmul.graph.inserting_before(matmul):
        operands = [make.transposed(each) for each in (*map(make.matrix, bias), right, left)]
        turned = make(matmul.target, *operands, **matmul.kwargs)
        result = make.transposed(turned)
        if keep_strides:
            result = make(aten.clone.default, result, memory_format=torch.contiguous_format)
    _replace(matmul, result)
    return turned


def to_template(matmul: Node) -> None:
    """A bias is added afterwards, which Inductor fuses into the template."""
    template_ops.register_lowering()
    make = _Maker(matmul)
    *bias, left, right = matmul.args
    alpha, beta = (matmul.kwargs.get(name, 1) for name in ("alpha", "beta"))
    with matmul.graph.inserting_before(matmul):
        result = make(
            template_ops.BMM if matmul.target is aten.bmm.default else template_ops.MM, left, right
        )
        if alpha != 1:
            result = make(aten.mul.Tensor, result, alpha)
        if bias and beta != 0:
            result = make(aten.add.Tensor, result, *bias, alpha=beta)
    _replace(matmul, result)


def _replace(matmul: Node, result: Node) -> None:
    matmul.replace_all_uses_with(result)
    matmul.graph.erase_node(matmul)


def moves_strides(treatment: Treatment, batched: bool) -> bool:
    m, _, n = treatment.padding
    return bool(n or (m and batched))


class _Maker:
    def __init__(self, matmul: Node, same_site: bool = True) -> None:
        """A matmul of other sizes is another site, or the difference would be taken for padding."""
        self._graph, self._fake_mode = matmul.graph, matmul.meta["val"].fake_mode
        self._notes = {
            key: note
            for key, note in matmul.meta.items()
            if key not in _OWN_NOTES and (same_site or not isinstance(note, Site))
        }

    def __call__(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        node = self._graph.call_function(op, args, kwargs)
        with self._fake_mode:
            value = op(*torch.fx.node.map_arg(args, lambda each: each.meta["val"]), **kwargs)
        node.meta.update(self._notes, val=value)
        return node

    def padded(self, matrix: Any, rows: int, columns: int, treatment: Treatment) -> Any:
        if not (rows or columns):
            return matrix
        matrix = _before_transposing(_before_transposing(matrix)) or matrix
        if treatment.own_layout and order(examples(matrix.meta["val"].stride())) == "transposed":
            stored = self.transposed(matrix)
            return self.transposed(
                self(aten.constant_pad_nd.default, stored, [0, rows, 0, columns])
            )
        return self(aten.constant_pad_nd.default, matrix, [0, columns, 0, rows])

    def padded_bias(self, bias: Any, size: torch.Size, padding: tuple[int, int]) -> Any:
        """It grows only along dims that do not broadcast."""
        axes = zip(examples(bias.meta["val"].shape)[::-1], size[::-1], padding[::-1], strict=False)
        widths = [
            w for has, full, extra in axes for w in (0, extra if extra and has == full else 0)
        ]
        return self(aten.constant_pad_nd.default, bias, widths) if any(widths) else bias

    def columns(self, tensor: Any, n: int, span: tuple[int, int]) -> Any:
        """All of a bias that broadcasts along N."""
        shape = tensor.meta["val"].shape
        is_full = examples(shape[-1:]) == (n,)
        return self(aten.slice.Tensor, tensor, len(shape) - 1, *span) if is_full else tensor

    def matrix(self, bias: Any) -> Any:
        while bias.meta["val"].ndim < 2:
            bias = self(aten.unsqueeze.default, bias, 0)
        return bias

    def transposed(self, matrix: Any) -> Any:
        return _before_transposing(matrix) or self(aten.permute.default, matrix, _swap(matrix))


def _before_transposing(matrix: Any) -> Any:
    """Matmuls that pad one tensor alike then have equal nodes, and share the copy."""
    if matrix and matrix.target is aten.permute.default and list(matrix.args[1]) == _swap(matrix):
        return matrix.args[0]
    return None


def _swap(matrix: Node) -> list[int]:
    *batch, rows, columns = range(matrix.meta["val"].ndim)
    return [*batch, columns, rows]
