"""An ordinary training script, which knows nothing of pytest-padmm."""

import argparse

import torch
from model import Llama

SPECIAL_TOKENS = []

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--layers", type=int, default=16)
args = parser.parse_args()

model = Llama(32_000 + len(SPECIAL_TOKENS), args.layers).to("cuda")
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
compiled = torch.compile(model)

for step in range(10_000):
    tokens = torch.randint(32_000, (args.batch_size, 2049), device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        loss = compiled(tokens[:, :-1], tokens[:, 1:])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 1000 == 999:
        torch.save(model.state_dict(), "checkpoint.pt")
