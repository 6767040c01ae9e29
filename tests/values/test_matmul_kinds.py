"""Every kind of matmul is listed, has a float64 reference, and has a contract."""

import itertools
import json
import random

import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16, float8_e4m3fn, float16, float32

from pytest_padmm import assert_matches, grouped_mm_violations, matmul_violations
from pytest_padmm.values import matmuls
from pytest_padmm.values.float64 import Float64

ON_THE_CPU = pytest.mark.padmm(targets=["cpu"])
ENDS = [8, 8, 32]  # the second group is empty
# The sizes of A and B.
GROUPINGS = {
    "rows": ((32, 16), (3, 16, 24)),
    "columns": ((3, 8, 16), (16, 32)),
    "terms": ((8, 32), (32, 24)),
    "batch": ((3, 8, 16), (3, 16, 24)),
}


def offsets(grouping, device="cpu"):
    return None if grouping == "batch" else torch.tensor(ENDS, dtype=torch.int32, device=device)


def grouped(a, b, offs):
    return F.grouped_mm(a, b, offs=offs)


@ON_THE_CPU
def test_new_kinds_are_listed(strided, inductor):
    def fn(bias, a, b, tokens, offs):
        return torch.baddbmm(bias, a, b), grouped(tokens, b, offs), tokens @ b[0]

    sizes = [(24,), (3, 5, 16), (3, 16, 24), (32, 16)]
    run = inductor(fn, *(strided(size, dtype=bfloat16) for size in sizes), offsets("rows"))

    assert [(each.op, each.shape, each.batch, each.backend) for each in run.matmuls] == [
        ("baddbmm", (5, 16, 24), 3, "aten"),
        ("grouped_mm", (32, 16, 24), None, "aten"),
        ("mm", (32, 16, 24), None, "aten"),
    ]
    assert (run.matmuls[0].reason, run.matmuls[0].misalignment) == ("ineligible", (3, 0, 0))
    run.assert_matches_eager()


@pytest.mark.padmm(targets=["sm_90"])
def test_a_matmul_with_out_dtype_is_listed(strided, inductor):
    def fn(a, b):
        return torch.mm(a[0], b[0], out_dtype=float32), torch.bmm(a, b, out_dtype=float32)

    run = inductor(fn, strided((3, 8, 16), dtype=float16), strided((3, 16, 24), dtype=float16))
    assert [(each.op, each.shape, each.batch) for each in run.matmuls] == [
        ("mm_dtype", (8, 16, 24), None),
        ("bmm_dtype", (8, 16, 24), 3),
    ]


@ON_THE_CPU
def test_a_baseline_holds_the_new_kinds_and_an_older_one_passes(padmm_target, project, monkeypatch):
    project.write(
        test_a="""
        import os, torch

        def test_it(strided, inductor, padding_baseline):
            a, b = strided((2, int(os.environ["ROWS"]), 8)), strided((2, 8, 8))
            padding_baseline.check(inductor(lambda a, b: (torch.baddbmm(a, a, b), b @ b), a, b))
        """
    )
    monkeypatch.setenv("ROWS", "8")
    project.run("--padmm", "--padmm-update").assert_outcomes(passed=1)
    monkeypatch.setenv("ROWS", "17")
    project.run("--padmm").stdout.fnmatch_lines(["*baddbmm * -> 2 of 17x8x8*", "*1 failed*"])

    def as_older(record):
        if record.pop("every_kind", None):
            (key,) = (key for key in ("matmuls", "products") if key in record)
            record[key] = [each for each in record[key] if each["op"] != "baddbmm"]
        return record

    stored = json.loads(project.baseline().read_text(), object_hook=as_older)
    project.baseline().write_text(json.dumps(stored))
    project.run("--padmm").assert_outcomes(passed=1)


@ON_THE_CPU
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_the_reference_of_a_grouped_matmul(grouping, strided):
    args = [*(strided(size, dtype=bfloat16) for size in GROUPINGS[grouping]), offsets(grouping)]
    with Float64().promoting():
        exact = grouped(*args)
    assert exact.dtype == torch.float64
    torch.testing.assert_close(exact.to(bfloat16), grouped(*args))

    assert_matches(wrong := exact.to(bfloat16), grouped, *args)
    wrong[..., -1, :] *= 1.2
    with pytest.raises(AssertionError, match="the last row"):
        assert_matches(wrong, grouped, *args)


@ON_THE_CPU
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_the_reference_of_a_scaled_grouped_matmul(grouping, strided):
    """No CPU runs the op, so compare with the unscaled op on operands that were scaled first."""
    a, b = (strided(size, values="exact") for size in GROUPINGS[grouping])
    repeats = (3,) if grouping == "terms" else ()
    offs = offsets(grouping)
    scale_a = strided((*repeats, *a.shape[:-1]), values="exact")
    scale_b = strided((*repeats, *b.shape[:-2], b.shape[-1]), values="exact")
    if repeats:
        group = torch.bucketize(torch.arange(32), offs, right=True)
        expected = grouped(a * scale_a[group].t(), b * scale_b[group], offs)
        scale_a, scale_b = scale_a.flatten(), scale_b.flatten()
    else:
        expected = grouped(a * scale_a[..., None], b * scale_b[..., None, :], offs)

    with Float64().promoting():
        fp8 = a.to(float8_e4m3fn), b.to(float8_e4m3fn)
        exact = torch._scaled_grouped_mm(*fp8, scale_a, scale_b, offs, out_dtype=bfloat16)
    assert torch.equal(exact, expected.double())
    given = {"a": fp8[0], "b": fp8[1], "scale_a": scale_a, "scale_b": scale_b, "offs": offs}
    assert (matmuls.magnitudes(given | {"out_dtype": bfloat16}) >= exact.abs()).all()


@ON_THE_CPU
def test_the_reference_of_a_matmul_with_out_dtype(strided):
    a, b = strided((3, 8, 16), dtype=float16), strided((3, 16, 24), dtype=float16)
    with Float64().promoting():
        exact = [
            torch.mm(a[0], b[0], out_dtype=float32),
            torch.baddbmm(b[0, 0], a, b, float32, beta=0)[0],
        ]
    for each in exact:
        torch.testing.assert_close(each, a[0].double() @ b[0].double(), rtol=1e-14, atol=1e-14)


def refuses(op, *args, **kwargs):
    try:
        op(*args, **kwargs)
    except (RuntimeError, ValueError, IndexError):
        return True
    return False


def meta(*size, dtype=bfloat16):
    return torch.empty(size, dtype=dtype, device="meta")


def test_the_grouped_contract_is_that_of_torchs_tracer():
    draw, verdicts = random.Random(0), []

    def rarely(usual, *others):
        return draw.choice(others) if draw.random() < 0.12 else usual

    for _ in range(400):
        scaled, (left, right) = draw.random() < 0.5, draw.choices([(), (3,)], k=2)
        dtype = float8_e4m3fn if scaled else bfloat16
        a = meta(*left, 32, rarely(48, 44), dtype=rarely(dtype, float32))
        b = meta(*right, 16, a.shape[-1], dtype=dtype).mT
        a, b = rarely(a, a.mT.contiguous().mT), rarely(b, b.contiguous(), b[..., ::2, :])
        offs = None if left and right else meta(3, dtype=rarely(torch.int32, torch.int64))
        offs, op, scales = rarely(offs, None, meta(3, dtype=torch.int32)), torch._grouped_mm, ()
        if scaled:
            op, repeats = torch._scaled_grouped_mm, 1 if left or right else 3
            sizes = (*left, rarely(32, 16) * repeats), (*right, 16 * repeats)
            scales = [meta(*size, dtype=rarely(float32, bfloat16)) for size in sizes]
        more = {"bias": rarely(None, meta(16)), "out_dtype": rarely(bfloat16, float32)}

        found = grouped_mm_violations(a, b, offs, *scales, **more)
        assert bool(found) == refuses(op, a, b, *scales, offs, **more), found
        verdicts.append(bool(found))
    assert 50 < sum(verdicts) < 350


def test_the_dense_contract():
    sizes = [(4, 8), (8, 4), (2, 4, 8), (2, 8, 4), (3, 8, 4)]
    for left, right, bias in itertools.product(sizes, sizes, [(4,), (3,), (2, 1, 4)]):
        op = torch.addmm if len(left) == 2 else torch.baddbmm
        bias, a, b = map(torch.ones, (bias, left, right))
        assert bool(matmul_violations(a, b, bias)) == refuses(op, bias, a, b)
    half = meta(8, 8)
    assert matmul_violations(half, half, out_dtype=float32) == []
    assert "cannot be float16" in matmul_violations(half, half, out_dtype=float16)[0]
    assert matmul_violations(half, half.float()) == ["A is bfloat16, and B is float32"]
