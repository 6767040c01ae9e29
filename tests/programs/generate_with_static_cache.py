"""Generate from a small Llama with a static cache, for which transformers compiles the decoding."""

import ast
import sys

import torch
from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM

settings = {"max_new_tokens": 256, "cache_implementation": "static", "do_sample": False}
for name, _, value in (argument.partition("=") for argument in sys.argv[1:]):
    settings[name] = ast.literal_eval(value)
if "mode" in settings:
    settings["compile_config"] = CompileConfig(mode=settings.pop("mode"))
torch.manual_seed(settings.pop("seed", 0))

config = LlamaConfig(
    hidden_size=1024, intermediate_size=2816, num_hidden_layers=4, num_attention_heads=16
)
model = LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
prompt = torch.randint(3, config.vocab_size, (4, 64), device="cuda")
tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt), pad_token_id=0, **settings)
print(tokens.shape)
