"""Plant faults that one setting avoids, and print `run.explain()` for each.

Usage: python benchmarks/explanations.py [cpu|cuda]

Two faults that torch 2.11 and 2.14 have on the CPU come last.
"""

import contextlib
import functools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import pytest
import torch
from torch import nn

from pytest_padmm.compile.targets import target
from pytest_padmm.plugin.checks.deferred import TestProgress
from pytest_padmm.plugin.fixtures.inductor import Inductor
from pytest_padmm.run.explain.search import MOST_COMPILES
from pytest_padmm.timing.lock import GpuLock
from tests.planted_settings import WORKAROUNDS


class Mixer(nn.Module):
    """A module with something for each fault: a constant, a tanh, and a buffer with two readers."""

    def forward(self, x):
        y = (x * 0.75).tanh().softmax(-1)
        return y.flip(0) + y * y.sum(0)


def planted(plant, inductor, monkeypatch):
    model = nn.Sequential(nn.Linear(8, 13), Mixer(), nn.Linear(13, 5)).requires_grad_(False)
    return inductor(model, torch.randn(8, 8), config=plant(monkeypatch))


def view_by_strides(inductor, monkeypatch):
    def fn(a, b):
        return (a @ b).as_strided((4, 4), (5, 1)) + 1

    return inductor(fn, torch.randn(8, 13), torch.randn(13, 5), config={"force_shape_pad": True})


def gradient_of_a_maximum(inductor, monkeypatch):
    a, b = (torch.randn(size).bfloat16().requires_grad_() for size in [(16, 48), (48, 32)])
    return inductor(lambda a, b: (a @ b * 0.3).amax(-1), a, b, backward=True)


CASES = {
    **{
        plant.__name__: (functools.partial(planted, plant), setting)
        for plant, setting in WORKAROUNDS.items()
    },
    "view_by_strides": (view_by_strides, "options={'shape_padding': False}"),
    "gradient_of_a_maximum": (gradient_of_a_maximum, "options={'emulate_precision_casts': True}"),
}


def main(name="cpu"):
    opened, verdicts = target(name), []
    for case, (make, setting) in CASES.items():
        torch.manual_seed(0)
        inductor = Inductor(opened, GpuLock(), TestProgress())
        with pytest.MonkeyPatch.context() as monkeypatch, contextlib.closing(inductor):

            def on_device(fn, *args, inductor=inductor, **options):
                moved = [x.detach().to(opened.device).requires_grad_(x.requires_grad) for x in args]
                fn = fn.to(opened.device) if isinstance(fn, nn.Module) else fn
                return inductor(fn, *moved, **options)

            found = make(on_device, monkeypatch).explain()
        verdict = "no fault"
        if found.fault:
            named = found.cure is not None and found.cure.setting == setting
            verdicts.append(named and found.compiles <= MOST_COMPILES)
            verdict = "right" if verdicts[-1] else "WRONG"
        print(f"{case}: {verdict}\n{found}\n", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)} named rightly")
    return int(not (verdicts and all(verdicts)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
