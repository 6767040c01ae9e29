"""Every kind of input is priced with the calibration of the GPU that it is audited for."""

import json

import pytest
from default_baselines import default_baselines  # noqa: F401
from msgspec.structs import replace

from pytest_padmm.audit import auditor
from pytest_padmm.cli import main
from pytest_padmm.compile.targets import unmet_need
from pytest_padmm.cost.price import rates
from pytest_padmm.rules.gpus import BY_NAME

SIMULATED = pytest.mark.skipif(bool(unmet_need("h200")), reason="needs a CUDA build and triton")
MODEL = """
import torch

def make():
    return torch.nn.Linear(64, 64), torch.ones(8, 64)

if __name__ == "__main__":
    model, x = (each.cuda() for each in make())
    while True:
        model(x)
"""
CONFIG = {"model_type": "gpt2", "n_layer": 1, "n_embd": 64, "n_head": 1, "vocab_size": 64}
SHAPES = {"Input Dims": [[64, 64], [64, 64]], "Input type": ["float"] * 2, "External id": 1}
TRACE = {
    "deviceProperties": [{"name": BY_NAME["h200"].name}],
    "traceEvents": [
        {"cat": "cpu_op", "name": "aten::mm", "dur": 1, "args": SHAPES},
        {"cat": "kernel", "name": "gemm", "dur": 9, "args": {"External id": 1}},
    ],
}


@pytest.fixture(autouse=True)
def inputs(project):
    project.write(net=MODEL)
    (project.path / "s.csv").write_text("m,k,n,dtype\n512,4096,32001,bf16\n")
    (project.path / "config.json").write_text(json.dumps(CONFIG))
    (project.path / "t.json").write_text(json.dumps(TRACE))
    path = rates.calibration_path(project.path / "baselines", BY_NAME["h200"].name)
    rates.write(path, replace(rates.rates_for(BY_NAME["h200"]), gpu="our H200", calibrated=True))


@pytest.mark.parametrize(
    "words",
    [
        "t.json",
        "s.csv --target=h200",
        pytest.param("net:make --target=h200", marks=SIMULATED),
        pytest.param("net.py --target=h200", marks=SIMULATED),
        pytest.param("hf:config.json --tokens=8 --target=h200", marks=SIMULATED),
    ],
)
def test_the_calibration_is_used(words, capsys):
    if words.startswith("hf:"):
        pytest.importorskip("transformers")
    assert main(["audit", *words.split()]) == 0
    text = capsys.readouterr().out
    assert "our H200" in text
    assert "uncalibrated" not in text


@pytest.mark.parametrize("subject", ["s.csv", "net:make"])
def test_a_torch_with_no_cuda_prices_for_the_target_too(subject, monkeypatch, capsys):
    monkeypatch.setattr(auditor, "unmet_need", lambda name: "torch has no CUDA")
    assert main(["audit", subject, "--target=h200"]) == 0
    assert "estimated for our H200" in capsys.readouterr().out


@pytest.mark.parametrize("name", BY_NAME)
def test_each_gpu_can_be_named(name, capsys):
    assert main(["audit", "s.csv", f"--target={name}"]) == 0
    text, gpu = capsys.readouterr().out, BY_NAME[name]
    assert f"estimated for {'our H200' if name == 'h200' else gpu.name}" in text
    assert ("uncalibrated" in text) != (name == "h200" or rates.rates_for(gpu).calibrated)
