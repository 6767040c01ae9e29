"""`Run.variant`: another compile with one thing changed."""

import contextlib
import dataclasses

import pytest
import torch

from pytest_padmm.compile.targets import target
from pytest_padmm.run import variants
from pytest_padmm.run.run import Run

pytestmark = pytest.mark.padmm(targets=["cpu"])
PADS, STAYS = (2.0, 1.0), (2.0, 4.0)
SHAPE = (8, 8, 9)


@pytest.fixture
def compiled(inductor):
    """Compile with no lowering, since only the decisions matter."""
    quick = dataclasses.replace(target("cpu"), lowers=False)
    return lambda fn, *args: inductor(fn, *args, timings=PADS, target=quick)


def padded(run):
    return [matmul.padded for matmul in run.matmuls]


@pytest.mark.parametrize(
    ("other", "is_other"),
    [
        (lambda a, b: a.t() @ b, lambda site: site.signature.layouts[0] == "transposed"),
        (lambda a, b: a.expand(2, 8, 8) @ b.expand(2, 8, 9), lambda site: site.signature.batch),
        (lambda a, b: torch.addmm(b, a, b), lambda site: site.op == "addmm"),
        (lambda a, b: a @ b.cos(), lambda site: site.free_padding[1]),
    ],
    ids=["layout", "batch", "bias", "free_padding"],
)
def test_matmuls_of_one_size_keep_their_own_decisions(other, is_other, compiled, strided):
    first = compiled(lambda a, b: (a @ b, other(a, b)), strided((8, 8)), strided((8, 9)))
    recipe = dataclasses.replace(first.recipe, timings_for=lambda s: STAYS if is_other(s) else PADS)
    with contextlib.closing(Run(recipe, first.call)) as run:
        assert [matmul.shape for matmul in run.matmuls] == [SHAPE, SHAPE]
        assert padded(run) == [True, False]
        run.recipe = first.recipe  # which, like a real timer, would now decide otherwise
        with run.variant() as same:
            assert padded(same) == [True, False]


def test_two_variants_share_no_decision(compiled, strided):
    a = strided((8, 8))
    run = compiled(lambda a, b, c: (a @ b, a @ c), a, strided((8, 9)), strided((8, 13)))
    with (
        contextlib.closing(variants.with_timings(run, [STAYS, PADS])) as first,
        contextlib.closing(variants.with_timings(run, [PADS, STAYS])) as second,
    ):
        assert (padded(first), padded(second)) == ([False, True], [True, False])
    assert padded(run) == [True, True]
