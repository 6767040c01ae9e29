"""The swizzled layout, and the ops that multiply in it."""

import random

import pytest
import torch

from pytest_padmm import assert_every_config, swizzle, unswizzle
from pytest_padmm.conformance import SwizzleConformance
from pytest_padmm.rules.swizzle import offset

from .marks import ON_HARDWARE, WITH_BFLOAT16
from .twins import SWIZZLED_HEAD

BITS = {1: torch.int8, 2: torch.int16}


@ON_HARDWARE
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn], ids=["2_bytes", "1_byte"])
def test_each_element_lies_at_its_offset_and_comes_back(dtype, strided):
    draw, block = random.Random(0), 64 // dtype.itemsize
    sizes = [
        (0, 5),
        (5, 0),
        (16, block),
        *((draw.randint(1, 50), draw.randint(1, 140)) for _ in range(20)),
    ]
    for rows, columns in sizes:
        layout = draw.choice(["contiguous", "transposed", "padded", "sliced"])
        matrix = strided((rows, columns), layout=layout, dtype=dtype)
        packed, bits = swizzle(matrix), matrix.view(BITS[dtype.itemsize])

        assert packed.shape == (-(-rows // 16) * 16, -(-columns // block) * block)
        row, column = (torch.arange(n, device=matrix.device) for n in matrix.shape)
        expected = bits.new_zeros(packed.numel())
        expected[offset(row[:, None], column, matrix.shape, dtype.itemsize)] = bits
        assert torch.equal(packed.view(bits.dtype).flatten(), expected), (rows, columns)
        assert torch.equal(unswizzle(packed, matrix.shape).view(bits.dtype), bits), (rows, columns)


@pytest.mark.parametrize(
    ("place", "itemsize", "expected"),
    [((0, 7), 2, 7), ((1, 0), 2, 8), ((0, 8), 2, 128), ((16, 0), 2, 1024), ((17, 33), 1, 1553)],
)
def test_offsets_of_a_17_by_34_matrix(place, itemsize, expected):
    assert offset(*place, (17, 34), itemsize) == expected


class TestTritonKernel(SwizzleConformance):
    pytestmark = pytest.mark.usefixtures("gpu")

    @pytest.fixture
    def ops(self):
        from . import swizzle_kernel

        return swizzle_kernel


class TestTorchao(SwizzleConformance):
    pytestmark = pytest.mark.usefixtures("gpu")

    @pytest.fixture
    def ops(self):
        if not torch.version.hip:
            pytest.skip("torchao's swizzled ops exist on ROCm only")
        ops = pytest.importorskip("torchao.ops")
        if not hasattr(torch.ops.torchao, "swizzle_mm"):
            pytest.skip("this torchao has no swizzled ops")
        return ops

    @pytest.mark.xfail(reason="it returns before it adds the bias", raises=AssertionError)
    def test_scaled_mm_of_no_terms_is_the_bias(self, ops, fp8_strided):
        super().test_scaled_mm_of_no_terms_is_the_bias(ops, fp8_strided)


@WITH_BFLOAT16
def test_every_config_of_the_kernel(gpu, strided):
    from .swizzle_kernel import CONFIGS, swizzle_mm

    def swizzled(a, weight):
        return swizzle_mm(a, swizzle(weight).t(), False, True)[:, : len(weight)]

    a, weight = strided((301, 96), dtype=torch.bfloat16), strided((259, 96), dtype=torch.bfloat16)
    trials = assert_every_config(
        swizzled, lambda a, weight: a @ weight.t(), a, weight, odd_sizes=False
    )
    assert trials == len(CONFIGS)


@pytest.mark.padmm(memory_gb=4, capability=(9, 0))
def test_the_kernel_beats_the_unpadded_product(strided, inductor, gate_twins):
    ratios = gate_twins(SWIZZLED_HEAD, lambda workload: workload.build(strided, inductor))
    ratios["eager"].assert_faster(by=3)
