"""The candidates of Inductor's Triton GEMM templates, against the rules.

`candidate=0` takes the first without timing any, since most of these tests only read the list.
"""

import random

import pytest
import torch
from torch import bfloat16, float16, float32, int8

from pytest_padmm import CompileError
from pytest_padmm._torch.ops import INT_MM_FUNCTION
from pytest_padmm.rules import templates
from pytest_padmm.rules.operands import dtype_name
from pytest_padmm.rules.templates import Config

from .marks import NIGHTLY, ON_A_GPU
from .workloads import (
    OPS,
    TORCH,
    Operand,
    check_values,
    operand_sizes,
    scaled_matmul,
    tensors,
    tf32,
)

pytestmark = ON_A_GPU
HOPPER = pytest.mark.padmm(capability=(9, 0))
TEMPLATES = {
    "max_autotune": True,
    "max_autotune_gemm_backends": "TRITON",
    "max_autotune_prune_choices_based_on_shared_mem": False,
    "shape_padding": False,
}
PERSISTENT = {**TEMPLATES, "triton.enable_persistent_tma_matmul": True}
UNCUT = (256, 256, 256)  # no tile is larger


def capped(config, most):
    return {**config, "test_configs.max_mm_configs": most}


def each_of(op, *operands):
    return [op(*each) for each in operands]


@pytest.fixture
def matmuls(strided, inductor):
    """Compile one graph with a matmul of each shape, and return those matmuls."""

    def compile_all(shapes, op=torch.mm, dtype=float16, config=TEMPLATES, **options):
        if op is scaled_matmul:
            operands = [tuple(strided.scaled(shape, **options)) for shape in shapes]
        else:
            batch = (3,) if op is torch.bmm else ()
            sizes = ([(*batch, m, k), (*batch, k, n)] for m, k, n in shapes)
            operands = [tensors(strided, map(Operand, pair), dtype) for pair in sizes]
        run = inductor(each_of, op, *operands, config=config, candidate=0)
        assert [matmul.shape for matmul in run.matmuls] == list(shapes)
        return run.matmuls

    return compile_all


def candidates_of(matmul, backend):
    found = [each for each in matmul.candidates if each.backend == backend]
    assert found, f"{matmul.shape} has no {backend} candidate"
    return found


def configs(matmul, backend="template"):
    return [Config(each.tile, each.stages, each.warps) for each in candidates_of(matmul, backend)]


def check_constants(matmul, target, backend="template"):
    sms = target.sms if backend == "persistent" else None
    for each in candidates_of(matmul, backend):
        programs = templates.programs(matmul.shape, each.tile, matmul.batch or 1, sms)
        assert each.grid[0] * each.grid[1] * each.grid[2] == programs, each
        assert each.even_k == templates.even_k(matmul.shape, each.tile), each
        assert each.accumulator == templates.accumulator(dtype_name(matmul.dtype)), each
        assert each.options["GROUP_M"] == templates.GROUP_M or torch.version.hip, each
        assert each.warps * 256 <= each.tile[0] * each.tile[2], each
        assert ({"matrix_instr_nonkdim", "kpack"} <= each.options.keys()) == bool(torch.version.hip)


@pytest.mark.parametrize(
    ("op", "dtype", "shapes"),
    [
        pytest.param(torch.mm, float16, [(2, 7, 9), (33, 48, 17), (64, 65, 130)], id="mm"),
        pytest.param(torch.bmm, bfloat16, [(17, 32, 100)], id="bmm"),
        pytest.param(INT_MM_FUNCTION.get(), int8, [(17, 8, 8), (40, 72, 136)], id="int8"),
    ],
)
def test_tiles_are_cut_down_to_the_problem(op, dtype, shapes, padmm_target, matmuls):
    uncut, *small = matmuls([UNCUT, *shapes], op, dtype)

    assert len(configs(uncut)) > 8
    for matmul in small:
        assert configs(matmul) == templates.fitted(configs(uncut), matmul.shape, dtype == int8)
        assert configs(matmul) != configs(uncut)
        check_constants(matmul, padmm_target)


@NIGHTLY
@pytest.mark.parametrize("dtype", [float16, bfloat16, float32], ids=dtype_name)
def test_random_problems(dtype, padmm_target, matmuls):
    draw = random.Random(str(dtype))
    shapes = [
        tuple(draw.choice([2**p, draw.randint(2, 2**p)]) for p in draw.choices(range(2, 9), k=3))
        for _ in range(12)
    ]
    uncut, *small = matmuls([UNCUT, *shapes], dtype=dtype)
    for matmul in small:
        assert configs(matmul) == templates.fitted(configs(uncut), matmul.shape)
        check_constants(matmul, padmm_target)


def test_the_cap_counts_candidates_that_differ(matmuls):
    (every,) = matmuls([(16, 16, 16)])
    (few,) = matmuls([(16, 16, 16)], config=capped(TEMPLATES, 4))
    assert len(configs(every)) > 4
    assert configs(few) == configs(every)[:4]


def test_the_exhaustive_space_has_every_tile_and_stage_count(matmuls):
    config = {**TEMPLATES, "max_autotune_gemm_search_space": "EXHAUSTIVE"}
    (matmul,) = matmuls([(32, 16, 16)], config=config)
    found = {(each.tile, each.stages) for each in configs(matmul)}
    assert found == {((m, 16, 16), stages) for m in (16, 32) for stages in range(1, 6)}


@HOPPER
def test_a_persistent_grid_is_capped_and_told_the_layouts(padmm_target, strided, inductor):
    layouts = [("contiguous", "transposed"), ("transposed", "contiguous")]
    operands = [
        [
            strided((m, 64), layout=left, dtype=float16),
            strided((64, 2048), layout=right, dtype=float16),
        ]
        for m, (left, right) in zip((128, 4096), layouts, strict=True)
    ]
    small, large = inductor(
        each_of, torch.mm, *operands, config=capped(PERSISTENT, 2), candidate=0
    ).matmuls

    assert all(each.grid[0] < padmm_target.sms for each in candidates_of(small, "persistent"))
    assert all(each.grid[0] == padmm_target.sms for each in candidates_of(large, "persistent"))
    for matmul, (left, right) in zip((small, large), layouts, strict=True):
        check_constants(matmul, padmm_target, "persistent")
        told = {
            (c.options["A_ROW_MAJOR"], c.options["B_ROW_MAJOR"])
            for c in candidates_of(matmul, "persistent")
        }
        assert told == {(left == "contiguous", right == "contiguous")}


@HOPPER
def test_the_scaled_families(padmm_target, matmuls):
    shapes = [(19, 96, 48), (2048, 64, 2048)]
    for matmul in matmuls(shapes, scaled_matmul, config=capped(PERSISTENT, 3)):
        assert matmul.op == "scaled_mm"
        for backend in ("template", "persistent"):
            check_constants(matmul, padmm_target, backend)
            largest = templates.largest_tile(matmul.shape)
            assert all(
                min(c.tile[i], largest[i]) == c.tile[i]
                for c in candidates_of(matmul, backend)
                for i in range(3)
            )


@pytest.mark.parametrize("setting", [False, True], ids=["float32", "tf32"])
def test_tf32_follows_the_setting_and_the_sizes(setting, matmuls):
    shapes = [(16, 512, 512), (15, 512, 512), (16, 511, 512), (16, 512, 504)][: 4 if setting else 1]
    strict = {"force_same_precision": True} if TORCH < (2, 13) else {}
    with tf32(setting):
        found = matmuls(shapes, dtype=float32, config=capped(TEMPLATES | strict, 1))
    for matmul in found:
        expected = templates.allows_tf32(matmul.shape, TORCH, setting, bool(strict))
        assert matmul.winner.allow_tf32 == expected, matmul.shape


def test_mixed_dtypes_go_through_the_plain_template(strided, inductor):
    a, b = strided((33, 48), dtype=float16), strided((48, 40), dtype=int8)
    run = inductor(lambda a, b: a @ b.to(a.dtype), a, b, config=capped(TEMPLATES, 1))

    assert [(each.name, each.accumulator) for each in run.matmuls[0].candidates] == [
        ("mm", "float32")
    ]
    run.assert_matches_eager()


def test_the_addmm_epilogue(strided, inductor):
    def fn(bias, a, b):
        return torch.addmm(bias, a, b, alpha=3, beta=-2)

    operands = [Operand((19,)), Operand((21, 35)), Operand((35, 19))]
    run = inductor(fn, *tensors(strided, operands), config=capped(TEMPLATES, 1))

    assert run.matmuls[0].backend == "template"
    run.code.kernels[0].filecheck("""
        CHECK: [[ALPHA:tmp[0-9]+]] = {{.*}}3.0
        CHECK: [[MATMUL:tmp[0-9]+]] = acc * [[ALPHA]]
        CHECK: [[BETA:tmp[0-9]+]] = {{.*}}-2.0
        CHECK: [[BIAS:tmp[0-9]+]] = tmp0 * [[BETA]]
        CHECK: = [[MATMUL]] + [[BIAS]]
    """)
    check_values(run, strided, operands)


@HOPPER
def test_the_scaled_epilogue(strided, inductor):
    operands = [*strided.scaled((19, 96, 48), scaling="rowwise"), strided((48,), dtype=bfloat16)]
    run = inductor(scaled_matmul, *operands, config=capped(TEMPLATES, 1))

    run.code.kernels[0].filecheck("""
        CHECK: [[A:tmp[0-9]+]] = tl.load(in_ptr2 + {{.*}}idx_m
        CHECK: [[B:tmp[0-9]+]] = tl.load(in_ptr3 + {{.*}}idx_n
        CHECK: [[BIAS:tmp[0-9]+]] = tl.load(in_ptr4 + {{.*}}idx_n
        CHECK: [[SCALE:tmp[0-9]+]] = [[A]] * [[B]]
        CHECK: [[MATMUL:tmp[0-9]+]] = acc * [[SCALE]]
        CHECK: = [[MATMUL]] + [[BIAS]]
    """)
    if run.target.is_real_gpu:  # the CPU's op takes only scalar scales
        run.assert_matches_eager()


def test_an_empty_problem_gets_no_template(strided, inductor):
    operands = [
        tensors(strided, [Operand((m, k)), Operand((k, n))])
        for m, k, n in [(0, 8, 8), (8, 8, 0), (8, 8, 8)]
    ]
    config = capped({**TEMPLATES, "max_autotune_gemm_backends": "ATEN,TRITON"}, 1)
    run = inductor(each_of, torch.mm, *operands, config=config, candidate=0)

    templated = [p.shape for p in run.matmuls if any(c.backend != "aten" for c in p.candidates)]
    assert templated == [(8, 8, 8)]


def test_no_candidate_is_an_error_and_no_silent_fallback(matmuls):
    with pytest.raises(CompileError, match="NoValidChoicesError"):
        matmuls([(32, 32, 32)], config=capped(TEMPLATES, 0))


def test_the_candidates_of_a_padded_product_are_gated(strided, inductor, padding_baseline):
    config = {
        "max_autotune": True,
        "max_autotune_gemm_backends": "ATEN,TRITON",
        "force_shape_pad": True,
    }
    operands = tensors(strided, [Operand((200, 125)), Operand((125, 77))], float16)
    run = inductor(torch.mm, *operands, config=config, candidate=0)

    assert all(each.even_k for each in candidates_of(run.matmuls[0], "template"))
    padding_baseline.check(run)


@pytest.mark.parametrize(
    ("op", "most"),
    [("addmm", 2), *(pytest.param(op, None, marks=NIGHTLY) for op in OPS)],
)
def test_every_candidate_is_right(op, most, gpu, strided, inductor):
    sizes = operand_sizes(op, 139, 161, 147, batch=3)
    operands = tensors(
        strided,
        [Operand(size, layout="padded" if len(size) > 1 else None) for size in sizes],
        bfloat16,
    )
    run = inductor(OPS[op], *operands, config=capped(TEMPLATES, most), candidate=0)

    assert run.assert_every_candidate() == len(run.matmuls[0].candidates) > 1


@NIGHTLY
@HOPPER
@pytest.mark.parametrize("family", ["persistent", "int8", "scaled"])
def test_every_candidate_of_the_other_families_is_right(family, gpu, strided, inductor):
    sizes = [Operand((139, 176)), Operand((176, 144), layout="transposed")]
    op, operands = {
        "persistent": (torch.mm, tensors(strided, sizes, float16)),
        "int8": (INT_MM_FUNCTION.get(), tensors(strided, sizes, int8)),
        "scaled": (scaled_matmul, strided.scaled((139, 176, 144), scaling="rowwise")),
    }[family]
    run = inductor(op, *operands, config=capped(PERSISTENT, 4), candidate=0)

    assert run.assert_every_candidate(odd_sizes=False) >= 4


@NIGHTLY
def test_the_winner_is_tracked_and_latency_judges_it(
    strided, inductor, padding_baseline, gpu_benchmark
):
    operands = tensors(strided, [Operand((4096, 1024)), Operand((1024, 4096))], bfloat16)
    run = inductor(
        torch.mm, *operands, config={"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
    )

    (matmul,) = run.matmuls
    assert matmul.winner in matmul.candidates
    run.code.check(f"BLOCK_N : tl.constexpr = {matmul.winner.tile[2]}")
    padding_baseline.check(run)
    gpu_benchmark(run)
