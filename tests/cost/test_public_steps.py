"""The estimate against an H200, on the public steps that did not shape it."""

import importlib.util

import pytest
from conftest import ROOT

spec = importlib.util.spec_from_file_location("unseen_steps", ROOT / "benchmarks/unseen_steps.py")
unseen_steps = importlib.util.module_from_spec(spec)
spec.loader.exec_module(unseen_steps)


PUBLISHED = {
    "quiet": {
        "kernel_us": (5.0, 12.9, 18.9),
        "step_us": (6.2, 18.9, 29.4),
        "peak_bytes": (0.3, 4.0, 9.6),
    },
    "busy": {
        "kernel_us": (5.0, 13.1, 23.8),
        "step_us": (8.6, 25.3, 44.6),
        "peak_bytes": (0.3, 5.3, 12.3),
    },
}


@pytest.mark.parametrize("host", PUBLISHED)
def test_the_errors_are_at_most_the_published_ones(host):
    errors = unseen_steps.errors(unseen_steps.MEASURED[host]).values()
    held_out = [own for own, is_held_out in errors if is_held_out]
    assert len(held_out) >= 24
    for measure, published in PUBLISHED[host].items():
        found = unseen_steps.summary(each[measure] for each in held_out)
        for error, most in zip(found, published, strict=True):
            assert round(100 * error, 1) <= most, measure
