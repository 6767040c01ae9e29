"""Train a small Llama with transformers' Trainer. Each argument sets a field of its settings."""

import ast
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

settings = {
    "output_dir": "checkpoints",
    "per_device_train_batch_size": 8,
    "bf16": True,
    "torch_compile": True,
    "max_steps": 1000,
    "logging_steps": 100,
    "save_steps": 500,
    "report_to": [],
}
for name, _, value in (argument.partition("=") for argument in sys.argv[1:]):
    settings[name] = ast.literal_eval(value)

config = LlamaConfig(
    hidden_size=1024,
    intermediate_size=2816,
    num_hidden_layers=2,
    num_attention_heads=16,
    use_cache=False,
)
tokens = torch.randint(config.vocab_size, (2048, 1024))
dataset = [{"input_ids": row, "labels": row} for row in tokens]
Trainer(LlamaForCausalLM(config), TrainingArguments(**settings), train_dataset=dataset).train()
