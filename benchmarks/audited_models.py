"""The models of `audit.py`. Each function returns a model that gives its loss, and its input."""

import torch
from torch import nn

from suites import models


class Mean(nn.Sequential):
    def forward(self, ratings):
        return super().forward(ratings).float().mean()


class Autocast(nn.Sequential):
    def forward(self, tokens):
        with torch.autocast(tokens.device.type, torch.bfloat16):
            return super().forward(tokens)


def _on_the_gpu(make):
    torch.manual_seed(0)
    with torch.device("cuda"):
        return make()


def recommender():
    model, ratings = _on_the_gpu(models.recommender)
    return Mean(model.layers).half(), ratings.half()


def bert():
    model, tokens = _on_the_gpu(lambda: models.bert(30522))
    return Autocast(model), tokens


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=1, use_cache=False)
    model = _on_the_gpu(lambda: models.MaskedLanguage(GPT2LMHeadModel(config)))
    return Autocast(model), torch.randint(config.vocab_size, (8, 1024), device="cuda")


def longformer():
    model, tokens = _on_the_gpu(lambda: models.longformer(2))
    return Autocast(model), tokens
