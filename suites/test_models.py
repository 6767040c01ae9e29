"""Whole steps of public architectures on a simulated GPU: their decisions and their cost."""

import pytest

from pytest_padmm.rules import releases

from .architectures import ARCHITECTURES
from .marks import NIGHTLY

pytestmark = pytest.mark.padmm(targets=["sm_90", "sm_80", "sm_100"])


@pytest.mark.filterwarnings("ignore")  # the libraries' own
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("xlm_roberta", "training"),
        ("llama", "inference"),
        ("eva02", "inference"),
        pytest.param("llama", "training", marks=NIGHTLY),
        pytest.param("whisper", "inference", marks=NIGHTLY),
        pytest.param("resnet", "training", marks=NIGHTLY),
    ],
)
def test_step(name, mode, inductor, padding_baseline, cost_baseline):
    architecture, training = ARCHITECTURES[name], mode == "training"
    library = pytest.importorskip(architecture.needs)
    fn, kwargs = architecture.step("meta", training)
    run = inductor(fn, kwargs=kwargs, backward=training)
    assert any(any(each.misalignment) for each in run.matmuls)

    # Another release of the library is another model, and no change of torch's.
    check = "{} {}.{}".format(architecture.needs, *releases.series(library.__version__))
    padding_baseline.check(run, name=check)
    cost_baseline.check(run, name=check)
