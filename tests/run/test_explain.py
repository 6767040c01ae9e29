"""`run.explain()` names a planted fault's workaround, and the module where it begins."""

import re

import manual
import planted_settings
import pytest
import torch
from torch import nn
from torch._inductor.fx_passes import pad_mm

pytestmark = pytest.mark.padmm(targets=["cpu"])


class Squash(nn.Module):
    def forward(self, x):
        return (x * 0.75).tanh()


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), Squash(), nn.Linear(8, 5))


@pytest.mark.parametrize(
    ("plant", "module"),
    [
        (planted_settings.shape_padding, "2"),
        (planted_settings.a_pattern, "1"),
        (planted_settings.a_lowering, "1"),
    ],
)
def test_the_setting_and_the_module_are_named(plant, module, model, strided, inductor, monkeypatch):
    with torch.no_grad():
        run = inductor(model, strided((8, 8)), config=plant(monkeypatch))
    found = run.explain()

    assert found.where == f"the output of {module}"
    assert str(found).endswith(f"torch.compile(..., {planted_settings.WORKAROUNDS[plant]})")
    assert found.compiles <= 10
    assert not any(each._forward_hooks for each in model)


def test_the_manual_shows_this_failure(model, strided, inductor, monkeypatch):
    def wording(text):
        return re.sub(r"-?\d[\d.e-]*", "0", str(text))

    with torch.no_grad():
        run = inductor(model, strided((8, 8)), config=planted_settings.shape_padding(monkeypatch))
    with pytest.raises(AssertionError) as failure:
        run.assert_matches_eager()
    page = wording(manual.PAGES["values.md"].read_text())
    assert f"```\n{wording(failure.value)}\n```" in page
    assert f"```\n{wording(run.explain())}\n```" in page


def test_a_wrong_gradient_is_traced_from_the_end(model, strided, inductor, monkeypatch):
    planted_settings.wrap(monkeypatch, pad_mm, "pad_mm", lambda real, *a, **kw: real(*a, **kw) * 2)
    del model[1]
    run = inductor(model, strided((8, 8)), config={"force_shape_pad": True}, backward=True)
    gradient = model[0].weight.grad
    found = run.explain()

    assert (found.where, found.cure.config) == ("the gradients of 1", {"shape_padding": False})
    assert model[0].weight.grad is gradient


def test_it_takes_the_arguments_of_the_check_that_failed(strided, inductor):
    run = inductor(torch.mm, strided((8, 8)), strided((8, 8)))
    assert "nothing to explain" in str(run.explain())
    with pytest.raises(AssertionError):
        run.assert_matches_eager(reference=torch.add)
    found = run.explain()
    assert (found.fault, found.cure) == ("output is wrong", None)
    assert str(found).endswith("look at the reference")


def test_a_fault_that_does_not_come_back_is_blamed_on_nothing(strided, inductor, monkeypatch):
    with monkeypatch.context() as patch:
        config = planted_settings.shape_padding(patch)
        run = inductor(torch.addmm, strided((5,)), strided((8, 8)), strided((8, 5)), config=config)
    found = run.explain()
    assert (found.cure, found.compiles) == (None, 1)
    assert "does not recur" in str(found)


def test_the_option_adds_the_explanation_to_a_failure(padmm_target, project, monkeypatch):
    planted_settings.shape_padding(monkeypatch)
    project.write(
        test_a="""
        import torch

        def test_it(strided, inductor):
            args = strided((5,)), strided((8, 8)), strided((8, 5))
            inductor(torch.addmm, *args, config={"force_shape_pad": True}).assert_matches_eager()
        """
    )
    project.run().stdout.no_fnmatch_line("*work around it*")
    result = project.run("--padmm-explain")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E *output is wrong", "E *work around it*'shape_padding': False*"])
