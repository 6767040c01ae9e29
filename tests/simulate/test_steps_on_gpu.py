"""A real GPU and its simulation agree on attention's backend and on a whole step."""

import attention_grid
import pytest
import torch
import whole_models

from pytest_padmm.compile.targets import target
from pytest_padmm.rules.gpus import GPUS, known_gpu
from suites.architectures import ARCHITECTURES

pytestmark = pytest.mark.padmm(targets=["cuda"])


@pytest.fixture
def simulated(padmm_target):
    gpu = known_gpu(torch.cuda.get_device_name(padmm_target.device))
    if gpu is None:
        pytest.skip("needs a GPU that is simulated")
    return gpu.target


def test_attention_takes_the_same_backend(simulated):
    grid, gpu = attention_grid.cases()[::7], GPUS[simulated]
    real = attention_grid.choices(torch._fused_sdp_choice, grid)
    assert attention_grid.by_rule(gpu, grid) == real


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["xlm_roberta", "llama"])
def test_a_training_step_is_compiled_and_counted_alike(name, simulated, inductor):
    pytest.importorskip("transformers")

    def compiled(device, **options):
        fn, kwargs = ARCHITECTURES[name].step(device, True, tiny=True)
        return inductor(
            fn, kwargs=kwargs, backward=True, config={"shape_padding": False}, **options
        )

    real, ours = compiled("cuda"), compiled("meta", target=target(simulated))
    assert whole_models.facts(ours) == whole_models.facts(real)
    assert ours.cost.flops == real.cost.flops > 0
    for measure in ("estimated_us", "peak_bytes"):
        assert getattr(ours.cost, measure) == pytest.approx(getattr(real.cost, measure), 0.02)
