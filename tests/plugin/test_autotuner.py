"""`--padmm-autotuner`, with made-up readings in place of a GPU's."""

import pytest

MODULE = """
from unittest import mock

import torch

from pytest_padmm._torch.autotuning import TIME_ON_GPU
from pytest_padmm.compile import benchmarking
from pytest_padmm.compile.targets import Target
from pytest_padmm.plugin.fixtures import padmm_target

def test_it(request, monkeypatch):
    monkeypatch.delenv("PADMM_LOCK_DIR", raising=False)
    monkeypatch.setattr(padmm_target, "torch", mock.MagicMock())
    padmm_target.torch.cuda.memory_allocated.return_value = 0
    readings = iter([9.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0])
    with (
        TIME_ON_GPU.replace(lambda fn: next(readings)),
        padmm_target.using_device(Target("cuda", torch.device("cuda", 0)), request) as lock,
        benchmarking.steadied(lock),
    ):
        print("Inductor reads", TIME_ON_GPU.get()(None))
"""


@pytest.mark.parametrize(
    ("options", "reading"),
    [((), 1.0), (("--padmm-autotuner=stock",), 9.0), (("-o", "padmm_autotuner=stock"), 9.0)],
    ids=["default", "option", "ini"],
)
def test_only_the_stock_autotuner_sees_an_outlier(options, reading, project):
    project.write(test_a=MODULE)
    result = project.run("-s", *options)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"*Inductor reads {reading}"])


def test_the_command_to_record_keeps_the_stock_autotuner(project):
    project.write(test_a="from made_up_checks import decide\ndef test_it(decide): decide(7)")
    result = project.run("--padmm", "--padmm-missing=fail", "--padmm-autotuner=stock")
    result.stdout.fnmatch_lines(["record with: pytest * --padmm-autotuner=stock *"])


def test_an_unknown_autotuner_is_misuse(project):
    result = project.run("--padmm-autotuner=fast")
    assert result.ret == 4
    result.stderr.fnmatch_lines(["*--padmm-autotuner: *choose from steady, stock"])
