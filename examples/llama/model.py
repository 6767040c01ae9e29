"""A team's model and its training step."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

SPECIAL_TOKENS = []


def build():
    config = LlamaConfig(
        vocab_size=32_000 + len(SPECIAL_TOKENS),
        hidden_size=2048,
        intermediate_size=5632,
        num_attention_heads=32,
        num_key_value_heads=4,
        num_hidden_layers=1,
    )
    return LlamaForCausalLM(config)


def training_step(model, ids):
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(input_ids=ids, labels=ids).loss
    return loss
