"""Whole training steps. Weights are random, and nothing is downloaded."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn


class Recommender(nn.Module):
    """DeepRecommender, an autoencoder of one user's ratings."""

    def __init__(self, items):
        super().__init__()
        widths = itertools.pairwise([items, 512, 512, 1024, 512, 512, items])
        layers = [nn.Sequential(nn.Linear(*pair), nn.SELU()) for pair in widths]
        self.layers = nn.Sequential(*layers[:3], nn.Dropout(0.8), *layers[3:])

    def forward(self, ratings):
        return F.mse_loss(self.layers(ratings).float(), ratings)


class MaskedLanguage(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(input_ids=tokens, labels=tokens).loss


def recommender(items=197951, batch=256):
    return Recommender(items), torch.randn(batch, items)


def bert(vocabulary, batch=16, length=512):
    from transformers import BertConfig, BertForMaskedLM

    model = BertForMaskedLM(BertConfig(vocab_size=vocabulary, num_hidden_layers=1))
    return MaskedLanguage(model), torch.randint(vocabulary, (batch, length))


def longformer(batch, length=1024, layers=12):
    from transformers import LongformerConfig, LongformerForMaskedLM

    config = LongformerConfig(
        vocab_size=50265,
        attention_window=512,
        max_position_embeddings=4098,
        type_vocab_size=1,
        num_hidden_layers=layers,
    )
    model = LongformerForMaskedLM(config)
    # With a graph break before each layer, one compile serves all twelve.
    between_layers = torch.compiler.disable(lambda layer, args: None)
    for layer in model.longformer.encoder.layer:
        layer.register_forward_pre_hook(between_layers)
    return MaskedLanguage(model), torch.randint(3, config.vocab_size, (batch, length))


def started(device, make):
    torch.manual_seed(0)
    with device:
        model, batch = make()
    # A tiny learning rate keeps the values steady, and so the GPU's power draw.
    return model, batch, torch.optim.Adam(model.train().parameters(), lr=1e-7, fused=True)


def train(model, batch, finish):
    with torch.autocast(batch.device.type, torch.bfloat16):
        loss = model(batch)
    finish(loss)


@dataclass(frozen=True)
class Step:
    """A training step: forward under autocast, backward and Adam."""

    name: str
    make: Callable
    config: dict = field(default_factory=dict)

    def build(self, start, inductor, cuda_graphs=False):
        """Compile the step. `start` is `started` for a device; cache it so twins share a model."""
        model, batch, optimizer = start(self.make)

        @torch.compiler.disable
        def finish(loss):
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        config = {"fallback_random": False, "triton.cudagraphs": cuda_graphs, **self.config}
        return inductor(train, model, batch, finish, config=config)

    def without(self, setting):
        return replace(self, name=f"no_{setting}", config={setting: False})


@dataclass(frozen=True)
class Training:
    name: str
    subject: Step
    twins: tuple[Step, ...]
    memory_gb: float = 4
    needs: str = "transformers"
    nightly: bool = True


def padding_on_and_off(name, make, *settings, **options):
    subject = Step("default", make)
    return Training(name, subject, tuple(map(subject.without, settings)), **options)


TRAININGS = [
    *(
        padding_on_and_off(
            f"longformer_{n}", partial(longformer, n), "comprehensive_padding", memory_gb=4 + 2 * n
        )
        for n in (4, 2)
    ),
    Training(
        "bert",
        Step("size_30522", partial(bert, 30522)),
        (Step("size_30528", partial(bert, 30528)),),
    ),
    padding_on_and_off(
        "recommender",
        recommender,
        "shape_padding",
        "comprehensive_padding",
        memory_gb=10,
        needs="torch",
    ),
]
