"""Compare the audit's first finding with no GPU with the one that an H100 measured.

Usage: python benchmarks/audit_estimates.py [NAME]...

The models are those of odd_models.py. The H100's side is tests/data/h100_audits.json, which holds
the steps that `benchmarks/audit.py audits --keep` stored there.
"""

import json
import sys
from pathlib import Path

import odd_models

from pytest_padmm.audit.auditor import Auditor

STORED = Path(__file__).parents[1] / "tests" / "data" / "h100_audits.json"
TOLERANCE = 0.25


def is_met(name, real):
    function, training = f"{odd_models.__file__}:{name}", odd_models.MODELS[name].training
    (step,) = Auditor("sm_90", False, 1, lambda text: None).audit_function(function, training).steps
    ours, theirs = step.gains[0], real["gains"][0]
    is_first = ours.why == theirs["why"]
    error = ours.gain_us / theirs["gain_us"] - 1
    print(
        f"{name}: {ours.why}, {'as' if is_first else 'UNLIKE'} on the H100; "
        f"{ours.gain_us:.0f} us estimated, {theirs['gain_us']:.0f} measured, {error:+.0%}; "
        f"the step {step.time_us:.0f} us and {real['time_us']:.0f}",
        flush=True,
    )
    return is_first and abs(error) <= TOLERANCE


def main(*names):
    stored = json.loads(STORED.read_text())
    met = [is_met(name, stored[name]) for name in names or odd_models.MODELS]
    print(f"{sum(met)} of {len(met)} met")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
