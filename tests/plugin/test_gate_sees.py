"""The gate sees what people have reported that other checks and timers miss."""

import functools

import pytest
import torch

from pytest_padmm import assert_matches, fp8_linear_violations, scaled_mm_reference
from pytest_padmm.gate.compare import latency_verdicts
from pytest_padmm.gate.compare.decisions import compare
from pytest_padmm.plugin.checks.padding import padding_of
from suites.marks import ON_A_GPU, ON_HARDWARE
from suites.workloads import FORCED, Operand, tensors


@ON_A_GPU
def test_a_decision_that_flips_with_load_is_unstable(strided, inductor):
    a, b = strided((4, 256, 256)), strided((4, 256, 33))
    idle, busy, clear = (
        padding_of(inductor(torch.bmm, a, b, timings=(plain, 1.0))) for plain in (1.13, 1.07, 0.5)
    )
    assert [run.matmuls[0].padding for run in (idle, busy)] == [(0, 0, 3), (0, 0, 0)]
    flipped = compare(idle, busy)
    assert (flipped.matmuls, len(flipped.unstable)) == ([], 1)
    assert compare(idle, clear).matmuls


@pytest.mark.padmm(memory_gb=4)
def test_padding_that_only_adds_copies_is_seen_as_a_slowdown(strided, inductor, gpu_benchmark):
    operands = tensors(strided, map(Operand, [(30523, 8192), (8192, 768)]), torch.float16)
    plain, padded = (
        inductor(torch.mm, *operands, config=c) for c in ({"shape_padding": False}, FORCED)
    )

    assert [matmul.padding for matmul in padded.matmuls] == [(5, 0, 0)]
    ratio = gpu_benchmark.compare(plain, padded)
    if ratio.disturbance:
        pytest.skip(ratio.disturbance)
    with pytest.raises(AssertionError, match="slower"):
        ratio.assert_not_slower()


@pytest.mark.padmm(memory_gb=4)
def test_the_memory_that_padding_costs_is_gated(strided, inductor, gpu_benchmark):
    operands = tensors(strided, map(Operand, [(32, 1025, 512), (32, 512, 1027)]), torch.float16)
    peaks = []
    for name, config in {"plain": {"shape_padding": False}, "padded": FORCED}.items():
        run = inductor(torch.bmm, *operands, config=config)
        gpu_benchmark(run, name=name)
        peaks.append((gpu_benchmark.measurement or gpu_benchmark.time(run)).peak_bytes)

    assert [matmul.padding for matmul in run.matmuls] == [(7, 0, 5)]
    result, padded_operands = 32 * 1025 * 1027, 2 * 32 * 1032 * 512
    assert peaks[0] >= 2 * result
    assert peaks[1] >= 2 * (result + padded_operands)


def test_an_idle_gpu_and_a_busy_one_give_one_verdict(strided, gpu_benchmark):
    a = strided((4096, 4096), dtype=torch.float16)
    gpu_benchmark(torch.mm, a, a)

    def after(matmuls):
        for _ in range(matmuls):
            a @ a
        return latency_verdicts.record(gpu_benchmark.time(torch.mm, a, a))

    # The second follows most of a second at the power limit.
    judged = latency_verdicts.judge(after(0), after(4000), threshold=3)
    if judged.obstacle:
        pytest.skip(judged.obstacle)
    assert judged.verdict == "same"


def test_the_cache_flush_is_not_timed(strided, gpu_benchmark):
    x = strided((1,))
    gpu_benchmark(x.neg)
    measured = gpu_benchmark.time(x.neg)

    assert len(measured.kernels_us) == 1
    assert measured.median_us < measured.control.copy_us / 5  # which moves less than a flush


@ON_HARDWARE
def test_garbage_under_small_scales_is_seen(strided):
    a, b, scale_a, scale_b = operands = strided.scaled(
        (32, 64, 32), scaling="rowwise", magnitude=1e-3
    )
    reference = functools.partial(scaled_mm_reference, out_dtype=torch.bfloat16)
    swapped = reference(a, b, scale_b.t(), scale_a.t())

    torch.testing.assert_close(swapped, reference(*operands), atol=1e-2, rtol=0)
    assert_matches(reference(*operands), reference, *operands)
    for garbage in (swapped, torch.zeros_like(swapped)):
        with pytest.raises(AssertionError, match="output is wrong"):
            assert_matches(garbage, reference, *operands)


def test_the_contract_names_the_backward_matmul_that_a_token_count_breaks():
    assert fp8_linear_violations(tokens=1000, in_features=768, out_features=3072) == [
        "the weight's gradient: K is 1000, not a multiple of 16 (the token count)"
    ]
