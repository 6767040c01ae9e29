"""Compute scaled and grouped matmuls in float64, for which torch has no kernel.

`given` holds an op's arguments, as `eager.special_matmul` names them. `original` holds the same
arguments before they were widened.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._torch import eager
from ..rules import scalings
from ..tensors import fp8, scales

_Matrices = tuple[torch.Tensor, torch.Tensor]


def unrounded(given: dict[str, Any], widen: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """Return the matmul's result in float64. `widen` converts each tensor argument."""
    dtype = given.get("out_dtype") or given["a"].dtype
    widened = eager.map_tensors(widen, given)
    sums = _sums(widened, given, torch.matmul)
    return fp8.apply_epilogue(sums, widened.get("bias"), widened.get("scale_result"), dtype)


def magnitudes(given: dict[str, Any]) -> torch.Tensor:
    """Return the sum of the magnitudes of the terms, for each element of the result."""
    sums = _sums(given, given, lambda a, b: a.abs() @ b.abs())
    dtype = given.get("out_dtype") or given["a"].dtype
    bias = None if given.get("bias") is None else given["bias"].abs()
    return fp8.apply_epilogue(sums, bias, given.get("scale_result"), dtype).abs()


def _sums(
    given: dict[str, Any], original: dict[str, Any], multiply: Callable[..., torch.Tensor]
) -> torch.Tensor:
    a, b = given["a"], given["b"]
    if given.get("offs") is None and a.ndim == b.ndim == 2:
        return multiply(*_scaled_operands(given, original))
    parts = [multiply(*pair) for pair in _groups(given, original)]
    if a.ndim == b.ndim:
        return torch.stack(parts)
    # A kernel leaves whatever lies past the last offset unwritten.
    if a.ndim == 2:
        return torch.cat([*parts, parts[0].new_zeros(len(a) - sum(map(len, parts)), b.shape[-1])])
    rest = b.shape[1] - sum(part.shape[1] for part in parts)
    return torch.cat([*parts, parts[0].new_zeros(a.shape[1], rest)], 1)


def _scaled_operands(given: dict[str, Any], original: dict[str, Any]) -> _Matrices:
    a, b = given["a"], given["b"]
    if "recipe_a" not in given:
        # A block scale is recognised by its original dtype, and is not differentiable.
        scale_a, scale_b = (
            original[name] if original[name].dtype.itemsize == 1 else given[name]
            for name in ("scale_a", "scale_b")
        )
        return fp8.scaled_matrices(a, b, scale_a, scale_b, given.get("v2", False))

    def side(matrix: torch.Tensor, name: str) -> torch.Tensor:
        swizzled = any(map(int, given[f"swizzle_{name}"] or ()))
        for scale, recipe in zip(given[f"scale_{name}"], given[f"recipe_{name}"], strict=True):
            matrix = scales.apply_scale(
                matrix, scale, scalings.RECIPES[int(recipe)], True, swizzled
            )
        return matrix

    return side(a, "a"), side(b.t(), "b").t()


def _groups(given: dict[str, Any], original: dict[str, Any]) -> Iterator[_Matrices]:
    a, b = given["a"], given["b"].transpose(-2, -1)
    spans = []
    if given.get("offs") is not None:
        spans = [slice(*ends) for ends in itertools.pairwise([0, *given["offs"].tolist()])]
    along_k = a.ndim == b.ndim == 2

    def side(matrix: torch.Tensor, name: str) -> list[torch.Tensor]:
        matrix = scales.to_float64(matrix)
        if matrix.ndim == 3:
            parts = list(matrix)
        else:
            parts = [matrix[:, span] if along_k else matrix[span] for span in spans]
        pairs = zip(
            *(eager.tensors(x.get(f"scale_{name}")) for x in (given, original)), strict=True
        )
        for level, (scale, stored) in enumerate(pairs):
            if level:  # nvfp4's second scale, one for each group
                parts = [part * each for part, each in zip(parts, scale.flatten(), strict=True)]
            else:
                parts = list(_scale_groups(parts, scale, scalings.recipe_of_dtype(stored.dtype)))
        return parts

    return zip(side(a, "a"), (part.t() for part in side(b, "b")), strict=True)


def _scale_groups(
    parts: list[torch.Tensor], scale: torch.Tensor, recipe: str | None
) -> Iterator[torch.Tensor]:
    """Scale each group. Their scales follow each other, each laid out as for a plain matmul."""
    rest = scale.reshape(-1)
    for part in parts:
        count = scalings.swizzled_length(recipe, *part.shape) if recipe else len(part)
        yield scales.apply_scale(part, rest[:count], recipe or "rowwise", False, True)
        rest = rest[count:]
