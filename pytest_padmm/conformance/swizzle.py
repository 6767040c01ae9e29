"""Tests that any implementation of `swizzle_mm` and `swizzle_scaled_mm` must pass."""

import functools
from collections.abc import Callable
from typing import Any

import pytest
import torch

from ..plugin.fixtures.strided import Strided
from ..rules.operands import dtype_name
from ..rules.shapes import Dims
from ..rules.swizzle import padded_size
from ..tensors import fp8
from ..tensors.swizzled import swizzle
from ..values.matching import assert_matches

_HALVES = (torch.float16, torch.bfloat16)
_REFUSALS = (RuntimeError, TypeError, ValueError)
_each_choice = pytest.mark.parametrize("swizzled", ["", "a", "b", "ab"], ids=lambda s: s or "plain")


class SwizzleConformance:
    """A base class. Name yours `Test...`, and give it a fixture `ops` that has both functions.

    The ops see only a swizzled operand's padded size. So the other arguments are padded to
    fit it, with zeros, and the extra columns of the result must be zero.
    """

    @_each_choice
    @pytest.mark.parametrize("dtype", _HALVES, ids=dtype_name)
    def test_mm(self, dtype: torch.dtype, swizzled: str, ops: Any, strided: Strided) -> None:
        for m, k, n in [(3, 33, 17), (150, 201, 273)]:
            for values in ("normal", "exact"):
                a = strided((m, k), dtype=dtype, values=values)
                b = strided((k, n), layout="transposed", dtype=dtype, values=values)
                assert_matches(_mm(ops, a, b, swizzled), torch.mm, a, b)

    @pytest.mark.parametrize("layout", ["contiguous", "padded", "sliced"])
    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
    def test_mm_of_wide_types(
        self, dtype: torch.dtype, layout: str, ops: Any, strided: Strided
    ) -> None:
        a, b = (strided(size, layout=layout, dtype=dtype) for size in [(67, 33), (33, 71)])
        assert_matches(_mm(ops, a, b, ""), torch.mm, a, b)

    @_each_choice
    def test_mm_with_an_empty_dim(self, swizzled: str, ops: Any, strided: Strided) -> None:
        for m, k, n in [(0, 33, 17), (3, 33, 0), (3, 0, 17)]:
            a = strided((m, k), dtype=torch.float16)
            b = strided((k, n), layout="transposed", dtype=torch.float16)
            torch.testing.assert_close(_mm(ops, a, b, swizzled), a.new_zeros(m, n), rtol=0, atol=0)

    def test_mm_refuses_operands_that_do_not_fit(self, ops: Any, strided: Strided) -> None:
        a = strided((16, 32), dtype=torch.float16)
        for b in (a, a.t().bfloat16()):
            with pytest.raises(_REFUSALS):
                ops.swizzle_mm(a, b, False, False)

    @_each_choice
    @pytest.mark.parametrize(("scaling", "biased"), [("scalar", False), ("rowwise", True)])
    def test_scaled_mm(
        self, scaling: str, biased: bool, swizzled: str, ops: Any, fp8_strided: Strided
    ) -> None:
        reference = functools.partial(fp8.scaled_mm_reference, out_dtype=torch.bfloat16)
        for shape in [(3, 48, 16), (150, 208, 272)]:
            for values in ("normal", "exact"):
                args: list[Any] = [*fp8_strided.scaled(shape, scaling=scaling, values=values)]
                bias = fp8_strided(shape[2:], dtype=torch.bfloat16, values=values)
                if biased:
                    args.append(bias)
                result = _scaled_mm(ops, swizzled, *args, out_dtype=torch.bfloat16)
                assert_matches(result, reference, *args, exact=values == "exact")

    @pytest.mark.parametrize("out_dtype", [None, torch.float16, torch.float32], ids=dtype_name)
    def test_scaled_mm_result_types(
        self, out_dtype: torch.dtype | None, ops: Any, fp8_strided: Strided
    ) -> None:
        """B is e5m2, and an fp8 result is scaled."""
        types = fp8.native_types(fp8_strided.device)
        args = fp8_strided.scaled((19, 80, 32), dtype=types, values="exact")
        given: dict[str, Any] = {"out_dtype": out_dtype}
        if out_dtype is None:
            given["scale_result"] = fp8_strided(()).fill_(0.25)
        reference = functools.partial(fp8.scaled_mm_reference, **given)
        assert_matches(_scaled_mm(ops, "b", *args, **given), reference, *args, exact=True)

    @_each_choice
    def test_scaled_mm_with_an_empty_dim(
        self, swizzled: str, ops: Any, fp8_strided: Strided
    ) -> None:
        for m, k, n in [(0, 48, 16), (3, 48, 0), (3, 0, 16)]:
            result = _scaled_mm(
                ops, swizzled, *fp8_strided.scaled((m, k, n)), out_dtype=torch.bfloat16
            )
            torch.testing.assert_close(result, result.new_zeros(m, n), rtol=0, atol=0)

    def test_scaled_mm_of_no_terms_is_the_bias(self, ops: Any, fp8_strided: Strided) -> None:
        bias = fp8_strided((16,), dtype=torch.bfloat16)
        result = _scaled_mm(ops, "", *fp8_strided.scaled((3, 0, 16)), bias, out_dtype=bias.dtype)
        torch.testing.assert_close(result, bias.expand(3, 16), rtol=0, atol=0)

    def test_scaled_mm_refuses_what_the_contract_does(self, ops: Any, fp8_strided: Strided) -> None:
        a, b, scale_a, scale_b = fp8_strided.scaled((16, 32, 32))
        bias = fp8_strided((32,), dtype=torch.bfloat16)
        calls = [
            (a[:, :24], b[:24], scale_a, scale_b, None, None, torch.bfloat16),
            (a, b[:, :24], scale_a, scale_b, None, None, torch.bfloat16),
            (a, b, scale_a.half(), scale_b, None, None, torch.bfloat16),
            (a, b, scale_a, scale_b, bias, None, torch.float32),
            (a, b, scale_a, scale_b, bias[:16], None, torch.bfloat16),
        ]
        for left, right, *rest in calls:
            with pytest.raises(_REFUSALS):
                ops.swizzle_scaled_mm(left, right, False, False, *rest)

    @pytest.fixture
    def fp8_strided(self, strided: Strided, padmm_target: Any) -> Strided:
        if padmm_target.is_real_gpu and padmm_target.capability < (8, 9):
            pytest.skip("needs compute capability 8.9")
        return strided


def _mm(ops: Any, a: torch.Tensor, b: torch.Tensor, swizzled: str) -> torch.Tensor:
    return _call(ops.swizzle_mm, a, b, swizzled, lambda shape: ())


def _scaled_mm(
    ops: Any,
    swizzled: str,
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    scale_result: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    def other_arguments(shape: Dims) -> tuple[Any, ...]:
        m, _, n = shape
        scales = scale_a, scale_b
        if scale_a.ndim:
            scales = _zero_pad(scale_a, m, 1), _zero_pad(scale_b, 1, n)
        return *scales, None if bias is None else _zero_pad(bias, n), scale_result, out_dtype

    return _call(ops.swizzle_scaled_mm, a, b, swizzled, other_arguments)


def _call(
    op: Callable[..., torch.Tensor],
    a: torch.Tensor,
    b: torch.Tensor,
    swizzled: str,
    other_arguments: Callable[[Dims], tuple[Any, ...]],
) -> torch.Tensor:
    """Pad and swizzle the operands, call the op, and return its result without the padding."""
    (m, k), n = a.shape, b.shape[1]
    rows, terms, columns = m, k, n
    if "a" in swizzled:
        rows, terms = padded_size((m, k), a.itemsize)
    if "b" in swizzled:
        columns, terms = padded_size((n, k), b.itemsize)
    left = swizzle(a) if "a" in swizzled else _zero_pad(a, rows, terms)
    right = (swizzle(b.t()) if "b" in swizzled else _zero_pad(b.t(), columns, terms)).t()

    result = op(
        left, right, "a" in swizzled, "b" in swizzled, *other_arguments((rows, terms, columns))
    )
    assert result.shape == (rows, columns)
    assert not result[:m, n:].float().any(), "the padded columns of the result are not zero"
    return result[:m, :n]


def _zero_pad(tensor: torch.Tensor, *size: int) -> torch.Tensor:
    if tensor.shape == size:
        return tensor
    padded = tensor.new_zeros(size)
    padded[tuple(map(slice, tensor.shape))] = tensor
    return padded
