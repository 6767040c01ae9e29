"""A simulated GPU generates the code that the real one gets, for all the suites' graphs."""

import difflib
import itertools
import json
import os
import re
import subprocess
import sys

import pytest
import torch
from conftest import ROOT

from pytest_padmm.rules.gpus import known_gpu

GPU = known_gpu(torch.cuda.get_device_name()) if torch.cuda.is_available() else None
ONLY_SIMULATED = "test_the_code_of_that_convolution_reads_the_padded_strides_"
ITS_TARGETS = ("sm_90", "sm_80", "sm_100")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.padmm(nightly=True),
    pytest.mark.skipif(GPU is None, reason="needs a GPU that is simulated"),
]


def essentials(code):
    """The code without comments, autotuning hints and the benchmark at its end."""
    lines = re.split(r"\ndef (?:get_args|benchmark_compiled_module)", code)[0].splitlines()
    return [
        line
        for line in map(str.strip, lines)
        if line and not line.startswith(("#", "inductor_meta"))
    ]


def test_the_simulation_agrees_with_the_gpu(tmp_path):
    paths = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    environment = os.environ | {
        "PADMM_CODE_DUMP": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(paths),
    }
    # The rest of the suites have no test that lowers on both targets.
    modules = "field_reports or shape_cases or shape_rewrite or stride or through_generated_code"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "suites",
        "-q",
        "-n8",
        "-p",
        "code_dump",
        "-k",
        modules,
    ]
    targets = ["--padmm-target=cuda", f"--padmm-target={GPU.target}"]
    subprocess.run([*command, *targets], cwd=ROOT, env=environment, check=True)

    real, simulated = (
        {path.stem: json.loads(path.read_text()) for path in (tmp_path / target).iterdir()}
        for target in ("cuda", GPU.target)
    )
    only_simulated = {ONLY_SIMULATED} if GPU.target in ITS_TARGETS else set()
    assert simulated.keys() - real.keys() == only_simulated
    shared = sorted(real.keys() & simulated.keys())
    assert shared
    differences = [
        line[:300]
        for name in shared
        for ours, theirs in itertools.zip_longest(simulated[name], real[name], fillvalue="")
        for line in difflib.unified_diff(essentials(ours), essentials(theirs), name, "cuda", n=0)
    ]
    assert not differences, "\n".join(differences[:200])
    print(f"{sum(len(real[name]) for name in shared)} graphs of {len(shared)} tests agree")
