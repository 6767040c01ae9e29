"""Time a Llama training step on the simulated H100, each size in a process of its own.

Usage: python benchmarks/large_models.py [WIDTH:LAYERS ...]

A width is 8B or 70B. The time is the whole process's, with its imports and the cost check.
"""

import multiprocessing
import resource
import sys
import time

WIDTHS = {"8B": (4096, 14336, 32), "70B": (8192, 28672, 64)}


def measure(size):
    started = time.monotonic()
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from pytest_padmm.compile.targets import target
    from pytest_padmm.plugin.checks.deferred import TestProgress
    from pytest_padmm.plugin.fixtures.inductor import Inductor
    from pytest_padmm.timing.lock import GpuLock

    name, layers = size.split(":")
    width, inner, heads = WIDTHS[name]
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads}
    sizes |= {"num_hidden_layers": int(layers), "num_key_value_heads": 8, "vocab_size": 128256}
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(**sizes))
        ids = torch.zeros(4, 2048, dtype=torch.int64)

    def step(ids):
        with torch.autocast("cuda", torch.bfloat16):
            return model(input_ids=ids, labels=ids).loss

    run = Inductor(target("sm_90"), GpuLock(), TestProgress())(step, ids, backward=True)
    kernels, gigabytes = len(run.cost.kernels), resource.getrusage(resource.RUSAGE_SELF)[2] / 1e6
    times = f"{time.monotonic() - started:.0f} s, {time.process_time():.0f} s of CPU"
    print(f"{size}: {times}, {gigabytes:.2f} GB, {kernels} kernels", flush=True)


if __name__ == "__main__":
    for each in sys.argv[1:] or ["70B:4", "8B:8", "8B:16", "8B:32"]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(measure, [each])
