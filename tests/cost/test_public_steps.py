"""The estimate against an H200, on the public steps that did not shape it."""

import importlib.util

import pytest
from conftest import ROOT

spec = importlib.util.spec_from_file_location("unseen_steps", ROOT / "benchmarks/unseen_steps.py")
unseen_steps = importlib.util.module_from_spec(spec)
spec.loader.exec_module(unseen_steps)


@pytest.fixture(scope="module")
def held_out():
    return [errors for errors, is_held_out in unseen_steps.errors().values() if is_held_out]


@pytest.mark.parametrize(
    ("measure", "published"),
    [
        ("kernel_us", (5.0, 12.9, 18.9)),
        ("step_us", (6.2, 29.4, 41.7)),
        ("peak_bytes", (0.3, 4.0, 9.6)),
    ],
)
def test_the_errors_are_at_most_the_published_ones(held_out, measure, published):
    assert len(held_out) >= 24
    found = unseen_steps.summary(each[measure] for each in held_out)
    assert all(round(100 * error, 1) <= most for error, most in zip(found, published, strict=True))
