"""`assert_matches` on results that were spoiled on purpose."""

import pytest
import torch
import torch.nn.functional as F

from pytest_padmm import assert_matches, strided_tensor
from pytest_padmm.values.regions import describe

pytestmark = pytest.mark.padmm(targets=["cuda", "cpu"])

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture
def operands(strided):
    def make(dtype=torch.float32, k=49, **options):
        return strided((40, k), dtype=dtype, **options), strided((k, 30), dtype=dtype, **options)

    return make


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_failure_says_where_and_how_much(dtype, operands):
    a, b = operands(dtype)
    result = a @ b
    assert_matches(result, torch.mm, a, b)
    result[:, -6:] += 2
    result[7, 28] += 5
    with pytest.raises(AssertionError) as failure:
        assert_matches(result, torch.mm, a, b)
    failure.match(r"240 of 1,200 elements of size \(40, 30\): only the last 6 columns")
    failure.match(r"worst element at \(7, 28\): got \S+, eager \S+, float64 \S+")
    failure.match(r"worst error (7|6\.9)\S*, eager's \S+, allowed")


@pytest.mark.parametrize(
    ("dtype", "through"),
    [
        (torch.float16, torch.bfloat16),
        (torch.float32, torch.float16),
        (torch.float64, torch.float32),
    ],
    ids=str,
)
@pytest.mark.parametrize("k", [49, 4099])
def test_lost_precision_is_found(dtype, through, k, operands):
    a, b = operands(dtype, k)
    for result in (a.to(through).to(dtype) @ b, (a @ b).to(through).to(dtype)):
        with pytest.raises(AssertionError, match=r"lost precision|is wrong"):
            assert_matches(result, torch.mm, a, b)


def test_lost_precision_is_found_in_a_single_number(operands):
    a, b = operands()
    with pytest.raises(AssertionError):
        assert_matches((a.half().float() @ b).sum(), lambda a, b: (a @ b).sum(), a, b)


def test_exact_values_find_the_missing_term_that_random_ones_hide(operands):
    a, b = operands(torch.bfloat16, 30522)
    assert_matches((a[:, 1:].float() @ b[1:].float()).bfloat16(), torch.mm, a, b * 1)

    a, b = operands(torch.bfloat16, 30522, values="exact")
    assert_matches((a.double() @ b.double()).bfloat16(), torch.mm, a, b)
    short = (a[:, 1:].double() @ b[1:].double()).bfloat16()
    with pytest.raises(AssertionError, match="not the float64 result rounded once"):
        assert_matches(short, torch.mm, a, b, exact=True)


def test_exactness_is_asked_only_of_whole_number_arithmetic(operands):
    a, b = operands(values="exact")
    nudged = (a @ b).nextafter(a.new_tensor(1e9))
    assert_matches(nudged, torch.mm, a, b, exact=False)
    with pytest.raises(AssertionError, match="rounded once"):
        assert_matches(nudged, torch.mm, a, b)
    assert_matches(
        (a @ b).sigmoid().nextafter(a.new_tensor(0)), lambda a, b: (a @ b).sigmoid(), a, b
    )


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_an_unexpected_nan_never_passes(value, operands):
    a, b = operands()
    result = a @ b
    result[3, 4] = value
    with pytest.raises(AssertionError, match=r"NaN or infinity\n.*only column 4 of row 3"):
        assert_matches(result, torch.mm, a, b)


def test_a_nan_that_eager_has_too_is_expected_but_must_stay(operands):
    a, _ = operands()
    assert_matches(a.log(), torch.log, a)
    with pytest.raises(AssertionError, match="NaN"):
        assert_matches(a.log().nan_to_num(), torch.log, a)


def test_a_check_with_nothing_to_compare_fails(operands):
    a, _ = operands()
    with pytest.raises(AssertionError, match="no finite element"):
        assert_matches(a * torch.nan, lambda a: a * torch.nan, a)
    with pytest.raises(AssertionError, match="nothing to compare"):
        assert_matches(None, lambda a: None, a)


def test_a_reference_that_means_something_else_in_float64_cannot_vouch(operands):
    def by_size(a):
        return a * a.element_size()

    a, _ = operands()
    with pytest.raises(AssertionError, match="cannot be judged"):
        assert_matches(a * 5, by_size, a)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda r: {**r, "y": r["y"][:-1]}, r"output\['y'\] has size \(39, 30\)"),
        (lambda r: {**r, "y": r["y"].double()}, "has dtype torch.float64"),
        (lambda r: {**r, "best": r["best"] + 1}, r"output\['best'\] is wrong"),
        (lambda r: {**r, "rows": 41}, "is 41, eager's is 40"),
        (lambda r: {"y": r["y"], "rows": 40}, r"output\['best'\] is missing"),
    ],
)
def test_every_part_of_an_output_is_compared(spoil, words, operands):
    def fn(a, b):
        return {"y": a @ b, "best": (a @ b).argmax(1), "rows": len(a)}

    a, b = operands()
    assert_matches(fn(a, b), fn, a, b)
    with pytest.raises(AssertionError, match=words):
        assert_matches(spoil(fn(a, b)), fn, a, b)


def test_captured_weights_casts_and_autocast_are_promoted(operands, padmm_target):
    a, weight = operands()

    def fn(a):
        with torch.autocast(padmm_target.device.type, torch.bfloat16):
            return (a.half().float() @ weight).float() + torch.zeros(30, device=a.device)

    # The reference has none of eager's roundings, so the unrounded matmul is closer to it.
    assert_matches(a @ weight, fn, a)
    with pytest.raises(AssertionError, match="float64") as failure:
        assert_matches(fn(a) + 1, fn, a)
    assert "eager's 0," not in str(failure.value)


def test_fp8_is_judged_too():
    a = strided_tensor((64, 64))
    assert_matches(a.to(torch.float8_e4m3fn), lambda a: a.to(torch.float8_e4m3fn), a)
    with pytest.raises(AssertionError):
        assert_matches((2 * a).to(torch.float8_e4m3fn), lambda a: a.to(torch.float8_e4m3fn), a)


def test_the_arguments_and_the_random_state_are_left_alone(operands):
    a, _ = operands()
    before, state = a.clone(), torch.get_rng_state()
    assert_matches(a * 2, lambda a: a.mul_(2) + 0 * F.dropout(a), a)
    assert torch.equal(a, before)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_default_dtype() == torch.float32


def test_a_kernel_that_wrote_into_a_gap_fails():
    a = strided_tensor((4, 3), (5, 1))
    a.as_strided((5,), (1,))[4] = 0
    with pytest.raises(AssertionError, match="in gaps"):
        assert_matches(a + 1, lambda a: a + 1, a)


@pytest.mark.parametrize(
    ("marks", "words"),
    [
        ([(..., slice(None))], "everywhere"),
        ([(..., -1)], "only the last column"),
        ([(slice(None), slice(3))], "only the first 3 rows"),
        ([(1, slice(None), slice(4, 7))], "only columns 4 to 6 of dim-0 slice 1"),
        ([(..., slice(None, None, 8))], "only columns 0, 8, 16, 24"),
        ([(..., slice(-2, None)), (slice(None), -1)], "only the last row and the last 2 columns"),
        (
            [(slice(None), range(20), range(20)), (slice(None), range(20), range(10, 30))],
            "scattered",
        ),
    ],
)
def test_regions(marks, words):
    marked = torch.zeros(3, 20, 30, dtype=torch.bool)
    for mark in marks:
        marked[mark] = True
    assert describe(marked) == words
