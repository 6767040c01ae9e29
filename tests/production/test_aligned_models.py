"""`align` on models from transformers and timm."""

import copy

import pytest
import torch
import torch.multiprocessing
from torch.testing import assert_close

from pytest_padmm import align
from suites import architectures
from suites.architectures import ARCHITECTURES

pytestmark = [
    pytest.mark.filterwarnings("error::pytest_padmm.AlignWarning"),
    pytest.mark.usefixtures("always_padding"),
]


def built(name, device="cpu"):
    pytest.importorskip(ARCHITECTURES[name].needs)
    return ARCHITECTURES[name].build(device, tiny=device == "cpu")


def loss_and_gradients(model, kwargs, autocast=None):
    fn, kwargs = architectures.step(model, kwargs, True, autocast)
    torch.manual_seed(0)
    (loss := fn(**kwargs)).backward()
    return loss, {name: each.grad for name, each in model.named_parameters()}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_training_step_is_the_same(name):
    plain, kwargs = built(name)
    model = copy.deepcopy(plain)
    assert align(model).changed
    assert_close(*(loss_and_gradients(each, kwargs) for each in (model, plain)))
    assert_close(model.state_dict(), plain.state_dict())


def odd_gpt2():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 131, "n_embd": 36, "n_head": 2, "n_inner": 45, "n_layer": 1}
    torch.manual_seed(0)
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, pad_token_id=0)
    return transformers.GPT2LMHeadModel(config), {"input_ids": torch.randint(1, 131, (2, 8))}


@pytest.mark.parametrize("name", ["conv1d", "llama", "bert", "t5", "whisper"])
def test_save_pretrained_goes_both_ways(name, tmp_path):
    plain, kwargs = odd_gpt2() if name == "conv1d" else built(name)
    model = copy.deepcopy(plain.eval())
    align(model)
    model.save_pretrained(tmp_path / "aligned")
    plain.save_pretrained(tmp_path / "plain")
    for file in (tmp_path / "plain").iterdir():
        assert file.read_bytes() == (tmp_path / "aligned" / file.name).read_bytes()

    loaded = type(model).from_pretrained(tmp_path / "aligned")
    result = align(loaded)
    assert (bool(result.changed), result.left) == (True, {})
    assert_close(loaded(**kwargs).logits, plain(**kwargs).logits)


@pytest.mark.parametrize("options", [{"do_sample": True, "top_k": 0}, {"num_beams": 2}])
def test_generate_gives_the_same_tokens(options):
    plain, kwargs = odd_gpt2()
    model, tokens = copy.deepcopy(plain.eval()), []
    assert len(align(model).changed) == 5
    for each in (model, plain):
        torch.manual_seed(0)
        tokens.append(each.generate(**kwargs, min_new_tokens=12, max_new_tokens=12, **options))
    assert_close(*tokens)


@pytest.mark.parametrize("size", [101, 133, 201])
@pytest.mark.parametrize("name", ["llama", "gpt2", "bert"])
def test_the_vocabulary_can_be_resized(name, size):
    plain, kwargs = built(name)
    model, ids = copy.deepcopy(plain.eval()), kwargs["input_ids"] % size
    align(model)
    for each in (model, plain):
        torch.manual_seed(0)
        each.resize_token_embeddings(size)
    assert_close(model.state_dict(), plain.state_dict())
    assert_close(model(ids).logits, plain(ids).logits)


def test_timms_moving_average_follows_an_aligned_model():
    plain, _ = built("eva02")
    from timm.utils import ModelEmaV3

    model = copy.deepcopy(plain)
    align(model)
    averages = [ModelEmaV3(each, decay=0.5) for each in (model, plain)]
    for average, each in zip(averages, (model, plain), strict=True):
        for parameter in each.parameters():
            parameter.data.add_(1)
        average.update(each)
    assert_close(*(each.module.state_dict() for each in averages))
