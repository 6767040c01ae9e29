"""Inductor's decisions against `rules.policy`, on either side of each threshold.

These tests choose their own simulated GPUs, so that one run covers the branches of every GPU.
"""

import dataclasses
import random

import pytest
import torch

from pytest_padmm.compile.targets import target
from pytest_padmm.rules import roofline
from pytest_padmm.rules.gpus import GPUS
from pytest_padmm.rules.policy import DEFAULT_LARGE_K, ShapeConditions, decide
from pytest_padmm.rules.shapes import Problem

from .workloads import (
    TORCH,
    Multiplication,
    Operand,
    multiply_all,
    operands_of,
    placeholders,
    tf32,
)

pytestmark = [
    pytest.mark.padmm(targets=["cuda", "sm_90"]),
    pytest.mark.usefixtures("simulated_gpus"),
]

A100, H100, B200 = GPUS["sm_80"], GPUS["sm_90"], GPUS["sm_100"]
# Its threshold is near 20 for half types on every torch, with or without the corrected unit.
SLOW_MEMORY = dataclasses.replace(
    H100, name="slow memory", memory_mhz=10476 if TORCH >= (2, 15) else 10
)
FASTER, SLOWER = (2.0, 1.0), (1.0, 2.0)


def config_for(given):
    fusion = {}
    if given.large_k is not None:
        chosen = given.large_k != DEFAULT_LARGE_K
        fusion["pad_aten_mm_pass"] = {"k_threshold_to_pad": given.large_k} if chosen else {}
    if given.multiplier != ShapeConditions.multiplier:
        fusion["shape_padding_multiplier"] = {"value": given.multiplier}
    settings = {
        "shape_padding": given.shape_padding,
        "force_shape_pad": given.forced,
        "deterministic": given.deterministic,
        "post_grad_fusion_options": fusion,
    }
    # Only what differs is set, so that Inductor's own defaults are tested too.
    usual = {"shape_padding": True}
    return {key: value for key, value in settings.items() if value != usual.get(key, type(value)())}


def on_gpu(gpu_model, **changes):
    return dataclasses.replace(
        target("sm_90"), simulated_gpu=gpu_model, **{"lowers": False, **changes}
    )


@pytest.fixture
def check_decisions(strided_on_cpu, inductor):
    """Compile the problems in one graph, assert each decision, and return the reasons."""

    def check_decisions(problems, **conditions):
        given = ShapeConditions(TORCH, **{"gpu": H100, **conditions})
        operands = operands_of(map(Multiplication, problems), strided_on_cpu)
        with tf32(given.tf32):
            run = inductor(
                multiply_all,
                operands,
                config=config_for(given),
                timings=given.timings,
                target=on_gpu(given.gpu, on_gpu=given.on_gpu, has_triton=given.has_triton),
            )
        found = {p: (q.reason, q.padding) for p, q in zip(problems, run.matmuls, strict=True)}
        assert found == {problem: decide(problem, given) for problem in problems}
        return [matmul.reason for matmul in run.matmuls]

    return check_decisions


def each_op(shape, dtype="float32", dynamic=()):
    return [
        Problem("mm", shape, dtype, dynamic),
        Problem("addmm", shape, dtype, dynamic, bias=("1", "n")),
        Problem("bmm", shape, dtype, dynamic),
    ]


ODD = each_op((61, 63, 65))


@pytest.mark.parametrize("switch", ["shape_padding", "on_gpu", "has_triton"])
def test_never_even_when_forced(switch, check_decisions):
    assert set(check_decisions(ODD, forced=True, **{switch: False})) <= {"disabled", "ineligible"}


def test_what_cannot_be_padded(check_decisions):
    ineligible = [
        *each_op((5, 7, 9), "float64"),
        Problem("mm", (5, 7, 9), "int32"),
        *(Problem("mm", shape, "float32") for shape in [(0, 7, 9), (5, 0, 9), (5, 7, 0)]),
        Problem("bmm", (5, 7, 0), "float32"),
        Problem("addmm", (5, 7, 9), "float32", bias=()),
        Problem("addmm", (5, 7, 10), "float32", ("n",), bias=("n",)),
        Problem("mm", (6, 7, 9), "float32", ("m", "k")),
        Problem("mm", (5, 11, 13), "float32", ("k", "n")),
    ]
    aligned = [*each_op((4, 12, 20)), *each_op((8, 24, 40), "float16"), *each_op((1, 32, 20))]
    aligned.append(Problem("mm", (13, 8, 16), "bfloat16", ("m",)))
    reasons = check_decisions(ineligible + aligned, forced=True)
    assert reasons == ["ineligible"] * len(ineligible) + ["aligned"] * len(aligned)


def test_a_dim_of_one_stays_while_others_are_padded(check_decisions):
    shapes = [(1, 33, 35), (33, 35, 1)]
    assert set(check_decisions([p for shape in shapes for p in each_op(shape)], forced=True)) == {
        "forced"
    }


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_every_remainder(dtype, check_decisions):
    problems = [Problem("mm", (16, k, 16), dtype) for k in range(2, 19)]
    assert set(check_decisions(problems, forced=True)) == {"forced", "aligned"}


@pytest.mark.parametrize(
    ("timings", "multiplier", "padded"),
    [
        ((1.101, 1.0), 1.1, True),
        ((1.1, 1.0), 1.1, False),
        ((0.01101, 0.01), 1.1, True),
        ((109.9, 100.0), 1.1, False),
        ((1.51, 1.0), 1.5, True),
        ((1.49, 1.0), 1.5, False),
        ((0.9, 1.0), 0.8, True),
    ],
)
def test_either_side_of_the_multiplier(timings, multiplier, padded, check_decisions):
    conditions = {"timings": timings, "multiplier": multiplier}
    assert check_decisions(ODD, **conditions) == ["timed"] * 3
    assert any(decide(ODD[0], ShapeConditions(TORCH, H100, **conditions))[1]) == padded


def test_forcing_outranks_every_test_of_speed(check_decisions):
    tiny = each_op((3, 3, 3), "float16")
    assert (
        check_decisions(tiny, forced=True, deterministic=True, timings=SLOWER, gpu=SLOW_MEMORY)
        == ["forced"] * 3
    )


def test_no_timing_without_a_gpu_or_in_deterministic_mode(check_decisions):
    assert check_decisions(ODD) == ["needs_timing"] * 3
    assert check_decisions(ODD, deterministic=True, timings=FASTER) == ["deterministic"] * 3


@pytest.mark.parametrize(
    ("dtype", "use_tf32"),
    [("float16", False), ("bfloat16", False), ("float32", True), ("float32", False)],
)
@pytest.mark.parametrize(
    "gpu_model", [SLOW_MEMORY, A100, H100, B200], ids=lambda gpu_model: gpu_model.name
)
def test_either_side_of_memory_bound(gpu_model, dtype, use_tf32, check_decisions):
    least = roofline.least_intensity(gpu_model, dtype, use_tf32, TORCH)
    problems = []
    for stretch in [(1, 1, 1), (4, 1, 2), (2, 1, 4), (1, 3, 4)]:
        sizes = (tuple(size * by + 1 for by in stretch) for size in range(4, 2000, 2))
        family = [Problem("mm", shape, dtype) for shape in sizes]
        first = next(i for i, problem in enumerate(family) if roofline.intensity(problem) > least)
        problems += family[max(first - 1, 0) : first + 1]
    reasons = check_decisions(problems, gpu=gpu_model, tf32=use_tf32, timings=SLOWER)
    assert "timed" in reasons
    assert "memory_bound" in reasons or least < 5


@pytest.mark.parametrize("capability", [(8, 0), (8, 9), (9, 0)], ids=str)
def test_long_bfloat16_counts_as_compute_bound_before_hopper(capability, check_decisions):
    problems = [
        Problem("mm", (5, 41, 7), "bfloat16"),
        Problem("mm", (5, 41, 7), "float16"),
        Problem("mm", (41, 41, 7), "bfloat16"),
        Problem("mm", (5, 41, 41), "bfloat16"),
    ]
    gpu_model = dataclasses.replace(SLOW_MEMORY, capability=capability)
    reasons = check_decisions(problems, gpu=gpu_model, timings=FASTER)
    assert reasons == ["timed" if capability < (9, 0) else "memory_bound"] + ["memory_bound"] * 3


@pytest.mark.parametrize("large_k", [64, None])
@pytest.mark.parametrize("gpu_model", [A100, H100], ids=lambda gpu_model: gpu_model.name)
def test_each_condition_of_the_large_k_rule(gpu_model, large_k, check_decisions):
    due = [Problem("mm", shape, "bfloat16") for shape in [(6, 64, 13), (63, 64, 63)]]
    shapes = [(6, 63, 13), (6, 64, 14), (64, 64, 13), (6, 65, 65)]
    others = [Problem("mm", shape, "bfloat16") for shape in shapes]
    others.append(Problem("mm", (6, 64, 13), "float16"))
    reasons = check_decisions(due + others, gpu=gpu_model, large_k=large_k, timings=SLOWER)
    assert reasons.count("large_k") == (len(due) if gpu_model == A100 and large_k else 0)


@pytest.mark.parametrize(
    ("gpu_model", "k", "due"),
    [
        (A100, 15691904, True),
        (A100, DEFAULT_LARGE_K, True),
        (A100, DEFAULT_LARGE_K - 8, False),
        (H100, 15691904, False),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_large_k_rule_at_its_default(gpu_model, k, due, inductor):
    operands = placeholders(on_gpu(gpu_model), [Operand((2, k)), Operand((k, 13))], torch.bfloat16)
    config = config_for(ShapeConditions(TORCH, large_k=DEFAULT_LARGE_K))
    run = inductor(
        torch.mm, *operands, config=config, timings=SLOWER, target=on_gpu(gpu_model, lowers=due)
    )

    (matmul,) = run.matmuls
    assert (matmul.reason == "large_k", matmul.padded) == (due, due)
    if due:
        run.code.call.check("empty_strided_cuda((8, 16), (16, 1)").check("extern_kernels.mm(")


def test_products_that_are_lowered_as_pointwise(check_decisions):
    shapes = [(65, 3, 3), (64, 4, 3), (63, 3, 3), (65, 5, 3), (65, 3, 5)]
    reasons = check_decisions([Problem("mm", shape, "float32") for shape in shapes], timings=FASTER)
    assert reasons.count("pointwise") == (2 if TORCH >= (2, 15) else 0)


@pytest.mark.parametrize("seed", range(12))
def test_random_products_under_random_conditions(seed, check_decisions):
    draw = random.Random(seed)
    problems = {}
    for _ in range(8):
        op = draw.choice(["mm", "addmm", "bmm"])
        shape = tuple(draw.randint(2, draw.choice([16, 200])) for _ in "mkn")
        dtype = draw.choice(["float16", "bfloat16", "float32"] * 3 + ["float64"])
        dynamic = tuple(dim for dim in "mkn" if draw.random() < 0.12)
        bias = draw.choice([("n",), ("m", "n"), ("1",)]) if op == "addmm" else None
        problems[shape] = Problem(op, shape, dtype, dynamic, bias)
    check_decisions(
        list(problems.values()),
        gpu=draw.choice([A100, H100, B200, SLOW_MEMORY]),
        forced=draw.random() < 0.2,
        tf32=draw.random() < 0.5,
        large_k=draw.choice([None, 32]),
        multiplier=draw.choice([1.1, 1.3]),
        timings=draw.choice([None, (1.0, 1.0), (1.2, 1.0), (1.4, 1.0)]),
    )


def heuristic(purpose):
    """Return the setting that makes AutoHeuristic answer ("use") or gather timings ("collect")."""
    key = f"autoheuristic_{purpose}"
    return {key: "pad_mm"} if TORCH < (2, 12) else {f"{key}.pad_mm": True}


def test_the_heuristic_answers_for_mm_where_it_is_on_and_sure(inductor):
    def fn(a, b, c, d, small):
        return a @ b, c @ d, a[None].expand(2, -1, -1) @ b[None].expand(2, -1, -1), small @ small

    sizes = [(8192, 4095), (4095, 8191), (2047, 2048), (2048, 2048), (511, 511)]
    operands = placeholders(on_gpu(A100), map(Operand, sizes), torch.float16)
    on, off = (
        inductor(fn, *operands, config=config, timings=(1, 1), target=on_gpu(A100)).matmuls
        for config in (heuristic("use"), {})
    )
    assert [(p.reason, p.padded) for p in off] == [("timed", False)] * 4
    assert (on[0].reason, on[0].padded, on[0].trials) == ("heuristic", True, ())
    # The decision tree in torch 2.11 is not confident about the second.
    assert (on[1].reason, on[1].padded) == ("heuristic" if TORCH >= (2, 12) else "timed", False)
    assert [p.reason for p in on[2:]] == ["timed", "timed"]


@pytest.mark.parametrize("timings", [FASTER, SLOWER])
def test_the_heuristic_collects_timings_and_follows_them(timings, inductor, tmp_path):
    log = tmp_path / "collected.txt"
    config = {**heuristic("collect"), "autoheuristic_log_path": str(log)}
    operands = placeholders(on_gpu(A100), [Operand((513, 513))] * 2, torch.float16)
    run = inductor(torch.mm, *operands, config=config, timings=timings, target=on_gpu(A100))

    (matmul,) = run.matmuls
    assert (matmul.timings, matmul.padded) == (timings, timings == FASTER)
    rows = [line.split(",")[-2:] for line in log.read_text().splitlines()[-2:]]
    assert {side: float(time) for side, time in rows} == {"orig": timings[0], "pad": timings[1]}
