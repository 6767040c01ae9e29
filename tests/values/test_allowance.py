"""Each element is checked at its own scale, so a large value hides no error elsewhere."""

import pytest
import torch
import torch.nn.functional as F

from pytest_padmm import assert_matches
from pytest_padmm.values import chunks

pytestmark = pytest.mark.padmm(targets=["cpu"])

DTYPES = [torch.float32, torch.bfloat16]


def causal(a, b):
    return a @ b + a.new_full((16, 30), -1e9).triu(1)


def lowest(a, b):
    return a @ b + a.new_full((16, 30), torch.finfo(a.dtype).min).triu(1)


def one_corner(a, b):
    return a @ b + F.pad(a.new_zeros(3, 3), (0, 27, 0, 13), value=-1e9)


def masked_rows(a, b):
    return (a @ b / 8 + F.pad(a.new_zeros(4, 30), (0, 0, 0, 12), value=-1e9)).softmax(-1)


def outlier_row(a, b):
    return (a * F.pad(a.new_ones(15, 1), (0, 0, 0, 1), value=4096)) @ b


def outlier_column(a, b):
    return a @ (b * F.pad(a.new_ones(1, 29), (0, 1), value=4096))


HIDERS = [causal, lowest, one_corner, masked_rows, outlier_row, outlier_column]
# Each spoils elements that no mask covers and no outlier touches.
SPOILS = {
    "one added": lambda y: y[:3, :3].add_(1),
    "a row of zeros": lambda y: y[2, :29].masked_fill_(y[2, :29] > -1e8, 0),
    "a shifted row": lambda y: y[2, :3].copy_(y[2, :3].roll(1)),
    "a NaN": lambda y: y[1, 0].fill_(torch.nan),
}


@pytest.fixture
def operands(strided):
    return lambda dtype: (strided((16, 45), dtype=dtype), strided((45, 30), dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("fn", HIDERS)
def test_a_mask_or_an_outlier_hides_nothing(fn, dtype, operands):
    a, b = operands(dtype)
    order = torch.arange(45).flip(0)
    right = fn(a[:, order], b[order])  # the same sums in another order
    assert_matches(right, fn, a, b)
    for spoil in SPOILS.values():
        spoil(wrong := right.clone())
        with pytest.raises(AssertionError, match=r"^output (is wrong|has an unexpected NaN)"):
            assert_matches(wrong, fn, a, b)


def test_a_row_that_is_a_little_off_is_seen_beside_an_outlier(operands):
    a, b = operands(torch.bfloat16)
    wrong = outlier_row(a, b)
    wrong[4] *= 1.06
    with pytest.raises(AssertionError, match="only row 4"):
        assert_matches(wrong, outlier_row, a, b)


def test_a_cast_to_fp8_is_part_of_the_function(operands):
    def fn(a, b):
        return a.to(torch.float8_e4m3fn).float() @ b

    a, b = operands(torch.float32)
    assert_matches(fn(a, b), fn, a, b)
    for factor in (1.1, 1.001):
        with pytest.raises(AssertionError, match="output is wrong"):
            assert_matches(fn(a, b) * factor, fn, a, b)


def test_a_wrong_scale_is_seen_under_the_rounding_of_an_fp8_result(operands):
    def fn(a, b, scale=1.0):
        return (a @ b * scale).to(torch.float8_e4m3fn)

    a, b = operands(torch.float32)
    assert_matches(fn(a, b, 1 + 1e-7), fn, a, b)
    with pytest.raises(AssertionError, match="output is wrong"):
        assert_matches(fn(a, b, 1.1), fn, a, b)


def test_a_result_that_is_nan_throughout_says_so(operands):
    a, b = operands(torch.float32)
    with pytest.raises(AssertionError, match=r"NaN throughout.*eager's has 480"):
        assert_matches(a @ b * torch.nan, torch.mm, a, b)
    with pytest.raises(AssertionError, match=r"NaN throughout.*neither has eager's"):
        assert_matches(a * torch.nan, lambda a: a * torch.nan, a)


def test_exact_values_beside_a_python_infinity(strided):
    def fn(a, b):
        return torch.where((y := a @ b) > 0, y, -torch.inf)

    a, b = strided((16, 45), values="exact"), strided((45, 30), values="exact")
    assert_matches(fn(a, b), fn, a, b)
    with pytest.raises(AssertionError, match="output is"):
        assert_matches(fn(a, b) + 1, fn, a, b)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("parts", [2, 16])
def test_a_split_matmul_may_add_its_parts_in_a_half_type(parts, dtype, strided):
    """As cuBLAS does by default, for a long K."""
    a, b = strided((256, 1024), dtype=dtype), strided((1024, 512), dtype=dtype)
    total = a.new_zeros(256, 512)
    for left, right in zip(a.chunk(parts, 1), b.chunk(parts), strict=True):
        total = (total + left.float() @ right.float()).to(dtype)
    assert_matches(total, torch.mm, a, b)


def test_large_tensors_get_the_same_verdict_in_chunks(operands, monkeypatch):
    a, b = operands(torch.bfloat16)
    wrong = outlier_row(a, b)
    wrong[3, 20:] = 0

    def failure():
        with pytest.raises(AssertionError, match="of row 3") as raised:
            assert_matches(wrong, outlier_row, a, b)
        return str(raised.value)

    whole = failure()
    monkeypatch.setattr(chunks, "MAX_ELEMENTS", 200)
    assert failure() == whole
    assert_matches(causal(a, b), causal, a, b)
