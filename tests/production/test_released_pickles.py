"""What release 0.1 saved from an aligned model still loads, with contiguous weights."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pytest_padmm import align
from pytest_padmm.production.alignment.aligned_forward import aligned_forward_of

SAVED = Path(__file__).parents[1] / "data" / "release_0.1"
IDS = torch.arange(13)


def load(name):
    if name.endswith(".pickle"):
        return pickle.loads((SAVED / name).read_bytes())
    return torch.load(SAVED / name, weights_only=False)


@pytest.fixture
def plain():
    layers = [nn.Linear(12, 5), nn.Tanh(), nn.Linear(5, 12), nn.Linear(12, 13)]
    model = nn.Sequential(nn.Embedding(13, 12), *layers)
    model[4].weight = model[0].weight
    model.load_state_dict(load("plain_state_dict.pt"))
    return model


@pytest.mark.parametrize(
    "name", ["aligned_model.pt", "aligned_model_legacy_format.pt", "aligned_model.pickle"]
)
def test_a_whole_model(name, plain, always_padding):
    model = load(name)
    assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0, check_stride=True)
    assert list(map(type, model)) == list(map(type, plain))
    assert model[4].weight is model[0].weight
    assert all(p.untyped_storage().nbytes() == p.nbytes and not vars(p) for p in model.parameters())
    assert set(align(model).left.values()) == {"it is aligned already"}
    assert [aligned_forward_of(model[i]).contiguous for i in (1, 3, 4)] == [True, True, False]

    for each in (model, plain):
        each(IDS).square().sum().backward()
        torch.optim.AdamW(each.parameters(), eps=1e-2, fused=True).step()
    assert_close(copy.deepcopy(model)(IDS), plain(IDS))


def test_an_unpickler_that_is_kept_does_not_undo_a_later_change():
    with (SAVED / "aligned_model.pickle").open("rb") as file:
        unpickler = pickle.Unpickler(file)
        model = unpickler.load()
    model[3].weight.data.zero_()
    del unpickler
    assert not model[3].weight.any()


def test_a_state_dict_and_a_quantizable_model(plain):
    expected = plain(IDS)
    plain.load_state_dict(load("aligned_state_dict.pt"))
    assert_close(plain(IDS), expected)
    assert_close(load("quantizable_model.pt")(IDS), expected)
