"""An audit with no GPU against the H100's. benchmarks/audit_estimates.py compares all six."""

import json

import pytest
from conftest import DATA, ROOT

from pytest_padmm.audit.auditor import Auditor
from pytest_padmm.audit.model_audit import ModelAudit
from pytest_padmm.compile.targets import unmet_need


@pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
@pytest.mark.filterwarnings("ignore")
def test_the_first_finding_and_its_gain_are_the_h100s(monkeypatch):
    pytest.importorskip("timm"), pytest.importorskip("transformers")
    real = json.loads((DATA / "h100_audits.json").read_text())["eva02"]["gains"][0]
    # Trying `align` is a second compile, which adds a remedy and changes no finding.
    monkeypatch.setattr(ModelAudit, "_try_align", lambda self, results: [results[0].step])
    auditor = Auditor("sm_90", False, 1, lambda text: None)
    (step,) = auditor.audit_function(f"{ROOT}/benchmarks/odd_models.py:eva02", False).steps
    assert step.gains[0].why == real["why"]
    assert step.gains[0].gain_us == pytest.approx(real["gain_us"], rel=0.25)
