import random

import pytest
import torch

from pytest_padmm import assert_guards_intact, strided_tensor
from pytest_padmm.tensors.fills import FLOAT_DTYPES, INTEGER_DTYPES
from pytest_padmm.tensors.guards import guard_of
from pytest_padmm.tensors.layouts import LAYOUTS

pytestmark = pytest.mark.padmm(targets=["cuda", "cpu"])

DTYPES = FLOAT_DTYPES + INTEGER_DTYPES


@pytest.mark.parametrize(
    ("layout", "stride"),
    [
        (None, (105, 35, 7, 1)),
        ("contiguous", (105, 35, 7, 1)),
        ("transposed", (105, 35, 1, 5)),
        ("padded", (480, 160, 32, 1)),
        ("sliced", (210, 70, 14, 2)),
        ("misaligned", (105, 35, 7, 1)),
        ("broadcast", (0, 35, 7, 1)),
        ("channels_last", (105, 1, 21, 3)),
    ],
)
def test_layout(layout, stride, strided, padmm_target):
    tensor = strided((2, 3, 5, 7), layout=layout)
    assert (tensor.shape, tensor.stride()) == ((2, 3, 5, 7), stride)
    assert tensor.device == padmm_target.device
    assert (tensor.data_ptr() % 16 != 0) == (layout == "misaligned")


@pytest.mark.parametrize("values", ["normal", "exact"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_one_seed_gives_the_same_values_in_every_layout(dtype, values, strided):
    def make(layout, seed=7):
        return strided((2, 3, 5, 7), layout=layout, dtype=dtype, values=values, seed=seed).double()

    plain = make(None)
    assert plain.isfinite().all()
    assert len(plain.unique()) > 1
    assert not torch.equal(plain, make(None, seed=8))
    for layout in LAYOUTS:
        expected = plain[:1].expand_as(plain) if layout == "broadcast" else plain
        assert torch.equal(make(layout), expected)


def test_exact_values_are_small_signed_and_never_zero(strided):
    assert strided((1000,), values="exact").unique().tolist() == [-2, -1, 1, 2]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_gaps_and_bands_hold_poison(dtype, strided):
    tensor = strided((4, 3), (5, 1), dtype=dtype, offset=2)
    assert tensor.storage_offset() == 2
    block = guard_of(tensor).block.view(dtype).double()
    if dtype.is_floating_point:
        assert int((~block.isnan()).sum()) == 12
    else:
        assert block[0] > 63
        assert int((block != block[0]).sum()) == 12


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
@pytest.mark.parametrize(
    ("place", "words"),
    [(1, "1 before the first element"), (5, "1 in gaps"), (20, "1 past the last element")],
)
def test_a_stray_write_is_found(dtype, place, words, padmm_target):
    tensor = strided_tensor((4, 3), (5, 1), dtype=dtype, offset=2, device=padmm_target.device)
    tensor.zero_()
    assert_guards_intact(tensor)
    tensor.as_strided((1,), (1,), place).zero_()
    with pytest.raises(AssertionError, match=words):
        assert_guards_intact(tensor)


def test_a_write_to_the_band_before_the_storage_is_found():
    tensor = strided_tensor((4,))
    guard_of(tensor).block[511] = 0
    with pytest.raises(AssertionError, match="1 before the first element; the first is -1"):
        assert_guards_intact(tensor)


def test_a_stray_write_fails_the_test_itself(project):
    project.write(
        test_a="""
        def test_it(strided):
            strided((4, 3), (5, 1)).as_strided((4,), (1,)).zero_()
        """
    )
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["write outside a float32 tensor of size (4, 3)*1 in gaps*"])


def test_a_copy_has_no_guards_to_check():
    with pytest.raises(ValueError, match="no guards"):
        assert_guards_intact(strided_tensor((4,)).clone())


@pytest.mark.parametrize(
    ("args", "options", "cause"),
    [
        ([(2, -3)], {}, "size must not be negative"),
        ([(2, 3), (3, -1)], {}, "stride must not be negative"),
        ([(2, 3)], {"offset": -1}, "offset must not be negative"),
        ([(2, 3), (1,)], {}, "needs 2 strides, got 1"),
        ([(2, 3), (2, 1)], {}, "overlap"),
        ([(2, 3), (0, 1)], {}, "overlap"),
        ([(2, 3), (3, 1)], {"layout": "transposed"}, "not both"),
        ([(2, 3)], {"layout": "rows"}, "unknown layout 'rows'"),
        ([(2, 3)], {"layout": "channels_last"}, "4 or 5 dims"),
        ([(3,)], {"layout": "transposed"}, "at least 2 dims"),
        ([(2, 3)], {"values": "ones"}, "unknown values"),
        ([(2, 3)], {"dtype": torch.bool}, "not supported"),
        ([(2, 3)], {"dynamic": [2]}, "dynamic must list dims"),
        ([(2, 3)], {"dtype": torch.int32, "requires_grad": True}, "floating-point"),
        ([(10**7, 10**7)], {}, "GiB free"),
        ([(2, 2), (10**14, 1)], {}, "GiB free"),
        ([(2.5, 3)], {}, "sequence of integers"),
    ],
)
def test_an_impossible_request_is_refused(args, options, cause, strided):
    with pytest.raises((ValueError, TypeError), match=cause):
        strided(*args, **options)


def test_exactly_the_overlapping_strides_are_refused():
    draw = random.Random(0)
    refused = 0
    for _ in range(300):
        size = [draw.randint(0, 4) for _ in range(draw.randint(0, 3))]
        stride = [draw.randint(0, 9) for _ in size]
        places = torch.arange(200).as_strided(size, stride)
        if len(places.unique()) < places.numel():
            refused += 1
            with pytest.raises(ValueError, match="overlap"):
                strided_tensor(size, stride)
            tensor = strided_tensor(size, stride, layout="broadcast")
        else:
            tensor = strided_tensor(size, stride)
        assert tensor.isfinite().all()
        assert_guards_intact(tensor)
    assert 20 < refused < 280


def test_tensors_differ_without_using_the_global_generator():
    before = torch.get_rng_state()
    with torch.device("meta"):
        first, second = strided_tensor((8,)), strided_tensor((8,), requires_grad=True)
    assert not torch.equal(first, second)
    assert second.is_leaf
    assert second.requires_grad
    assert torch.equal(before, torch.get_rng_state())
