"""Time the value check of GPT-2's whole training step, with dropout and under autocast.

Usage: python benchmarks/check_time.py [--target cuda|cpu] [--batch N] [--tokens N] [--layers N]
"""

import argparse
import contextlib
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from pytest_padmm.compile.targets import target, unmet_need
from pytest_padmm.plugin.checks.deferred import TestProgress
from pytest_padmm.plugin.fixtures.inductor import Inductor
from pytest_padmm.timing.lock import GpuLock


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--target", choices=["cuda", "cpu"], default="cuda")
    for name, default in {"--batch": 4, "--tokens": 1024, "--layers": 12}.items():
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    if need := unmet_need(options.target):
        parser.error(need)

    opened = target(options.target)
    torch.manual_seed(0)
    with opened.device:
        model = GPT2LMHeadModel(GPT2Config(n_layer=options.layers, use_cache=False)).train()
        ids = torch.randint(model.config.vocab_size, (options.batch, options.tokens))

    def step(ids):
        with torch.autocast(opened.device.type, torch.bfloat16):
            return model(input_ids=ids, labels=ids).loss

    with contextlib.closing(Inductor(opened, GpuLock(), TestProgress())) as inductor:
        started = time.perf_counter()
        run = inductor(step, ids, backward=True)
        compiled = time.perf_counter()
        run.assert_matches_eager()
        checked = time.perf_counter()
    print(f"{opened.name}, {opened.description}")
    print(f"compiled in {compiled - started:.0f} s, checked in {checked - compiled:.1f} s")
    if opened.is_real_gpu:
        print(f"peak memory {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
