"""Compare the audit's first finding with no GPU with what a GPU measures, on odd-sized models.

Usage: python benchmarks/audit_estimates.py [stored | gpu] [NAME]...

`stored` needs no GPU. Each of its steps has one odd size, and the measured gain is the step's time
on an H100 less that of its aligned twin, from tests/data/h100_steps.json.
`gpu` audits each model twice, for the simulated GPU and on the real one, which should be an H100.
"""

import contextlib
import functools
import io
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import model_changes
import whole_models

from pytest_padmm.cli import main as padmm
from suites.architectures import ARCHITECTURES

TOLERANCE = 0.25
STORED = {
    **{"llama-token_added": 16001, "llama-odd_width": 4090, "bert-odd_width": 4095},
    **{"decode-token_added": 65537, "vit-odd_classes": 1003, "bert-tiny_odd_head": 3},
}
# With whether each is a training step.
MEASURED = {"eva02": False, "qwen2_5_vl_vision": False, "llama": False}
MEASURED |= {"gpt2": True, "whisper": True, "xlm_roberta": True}


def stored_step(name):
    return model_changes.STEPS[name]("meta")[:2]


def measured_step(name):
    return ARCHITECTURES[name].step("cuda", MEASURED[name])


# The functions that `padmm audit` is given.
globals().update({name: functools.partial(stored_step, name) for name in STORED})
globals().update({name: functools.partial(measured_step, name) for name in MEASURED})


def audited(name, *flags):
    """The step, and its gains."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        report = Path(folder, "audit.json")
        assert not padmm(["audit", f"{__file__}:{name}", f"--report={report}", *flags])
        step = json.loads(report.read_text())["steps"][0]
    return step, step.get("gains", [])


def compared(name, gains, measured_us, is_first):
    first = gains[0] if gains else {"why": "nothing to gain", "gain_us": 0}
    is_near = abs(first["gain_us"] - measured_us) <= TOLERANCE * abs(measured_us)
    print(
        f"{name}: {first['why']}, {'the same' if is_first else 'NOT the'} first finding; "
        f"{first['gain_us']:.0f} us estimated, {measured_us:.0f} measured"
        f"{'' if is_near else ', MISSED'}",
        flush=True,
    )
    return is_first and is_near


def against_stored(name):
    times = {key: step["kernel_us"] for key, step in whole_models.h100()["steps"].items()}
    backward = ["--backward"] * name.startswith("vit")
    _, gains = audited(name, "--target=sm_90", *backward)
    gains = [each for each in gains if "size" in each]  # the twin has the other slow paths too
    is_first = bool(gains) and gains[0]["size"] == STORED[name]
    return compared(name, gains, times[name] - times[name.partition("-")[0]], is_first)


def against_gpu(name):
    backward = ["--backward"] * MEASURED[name]
    _, estimated = audited(name, "--target=sm_90", *backward)
    step, measured = audited(name, *backward)
    if step["basis"] != "measured":
        sys.exit(f"{name} was not timed: this needs an idle GPU")
    whys = [[each["why"] for each in gains[:1]] for gains in (estimated, measured)]
    return compared(name, estimated, measured[0]["gain_us"] if measured else 0, whys[0] == whys[1])


def main(part="stored", *names):
    check, every = {"stored": (against_stored, STORED), "gpu": (against_gpu, MEASURED)}[part]
    met = [check(name) for name in names or every]
    print(f"{sum(met)} of {len(met)} met")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
