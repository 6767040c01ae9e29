"""Run torchtitan's Llama 3 from its package, unchanged, and set it beside its published table.

    python benchmarks/titan.py configs    # its own 8B and 70B configs: torchtitan 0.3.0
    python benchmarks/titan.py table      # torchtitan 0.2.2 and torchao, nearest to the table's
    python benchmarks/titan.py causes     # the same with older kernels, to explain the gap

torchtitan and what it needs must be on the path. A made-up tokenizer and text stand in for Llama's
and for C4, at the paths that the configs name.
"""

import argparse
import collections
import contextlib
import dataclasses
import json
import os
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from msgspec.structs import replace
from tokenizers import Tokenizer, models, pre_tokenizers

from pytest_padmm.cost.price import estimate
from pytest_padmm.cost.price.memory_text import what_fills
from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.cost.price.step import Cost
from pytest_padmm.rules.cluster import Cluster
from pytest_padmm.rules.gpus import BY_NAME
from pytest_padmm.script.process import run_script
from pytest_padmm.script.request import ScriptRequest

# The table's H100 has 96 GB at 2.4 TB/s. Its limit of 500 W has no place among a GPU's facts.
TABLE_GPU = dataclasses.replace(
    BY_NAME["h100"], name="NVIDIA H100 96GB", memory_mhz=1593, bus_bits=6144, memory_bytes=95 << 30
)
# Tokens a second on each GPU and GiB, from benchmarks/llama3_h100_202412_torchtitan.md.
PUBLISHED = {
    ("eager", 8): (5762, 82.4),
    ("compiled", 8): (6667, 77.0),
    ("float8", 8): (8532, 76.8),
    ("eager", 128): (5605, 67.0),
    ("compiled", 128): (6514, 62.0),
    ("float8", 128): (8380, 61.8),
}
TABLE_FLAGS = (
    "--model.name=llama3 --model.flavor=8B --model.hf_assets_path=assets/hf/Llama-3.1-8B "
    "--training.dataset=c4 --training.local_batch_size=2 --training.seq_len=8192 "
    "--activation_checkpoint.mode=selective --activation_checkpoint.selective_ac_option=op"
)
MODE_FLAGS = {
    "eager": "",
    "compiled": "--compile.enable",
    "float8": "--compile.enable --model.converters=quantize.linear.float8 "
    "--quantize.linear.float8.enable_fsdp_float8_all_gather "
    "--quantize.linear.float8.precompute_float8_dynamic_scale_for_fsdp "
    "--quantize.linear.float8.filter_fqns=output",
}
CONFIGS = [("llama3_8b", 8), ("llama3_8b", 4096), ("llama3_70b", 512)]
DATASET_CARD = "---\nconfigs:\n- config_name: en\n  data_files: train.jsonl\n---\n"


def write_assets(folder):
    words = ["<s>", "</s>", *(f"w{n}" for n in range(500))]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    for size in ("8B", "70B"):
        (assets := folder / f"assets/hf/Llama-3.1-{size}").mkdir(parents=True)
        tokenizer.save(str(assets / "tokenizer.json"))
        special = {"bos_token": "<s>", "eos_token": "</s>"}
        (assets / "tokenizer_config.json").write_text(json.dumps(special))
    (data := folder / "allenai/c4").mkdir(parents=True)
    (data / "README.md").write_text(DATASET_CARD)
    draw = random.Random(0)
    texts = (" ".join(draw.choices(words[2:], k=1022)) for _ in range(4096))
    (data / "train.jsonl").write_text("".join(f"{json.dumps({'text': t})}\n" for t in texts))


def run(flags, gpus, gpu):
    """Return the cost and the tokens a second through the rank, and print what it took here."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    argv, cluster = tuple(flags.split()), Cluster(gpus)
    request = ScriptRequest("torchtitan.train", argv, "sm_90", is_module=True, cluster=cluster)
    result = run_script(request, lambda text: None)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = used.ru_utime + used.ru_stime - before.ru_utime - before.ru_stime
    cost = Cost(result.counted, rates_for(gpu))
    print(
        f"  took {time.monotonic() - started:.0f} s, {cpu_s:.0f} s of CPU, and at most "
        f"{used.ru_maxrss / 2**20:.2f} GiB so far\n"
        f"  step {cost.step_us / 1000:.0f} ms, kernels {cost.estimated_us / 1000:.0f} ms, "
        f"communication {cost.communication_us / 1000:.0f} ms, "
        f"exposed {cost.exposed_communication_us / 1000:.0f} ms\n"
        f"  {cost.peak_bytes / 2**30:.1f} GiB {what_fills(cost.counts)}"
    )
    kinds = collections.Counter()
    for kernel in cost.kernels:
        kinds[kernel.op if kernel.flops else "others"] += kernel.estimated_us / 1000
    matmuls = [each for each in cost.kernels if each.op == "mm"]
    tflops = sum(k.flops for k in matmuls) / sum(k.estimated_us for k in matmuls) / 1e6
    times = ", ".join(f"{kind} {ms:.0f} ms" for kind, ms in kinds.most_common())
    print(f"  mm at {tflops:.0f} TFLOP/s; {times}")
    for note in (*cost.caveats, *result.notes):
        print(f"  {note}")
    return cost, 1e6 * result.batch.size / cost.step_us


def run_configs(only):
    for config, gpus in CONFIGS:
        if only in (name := f"{config} on {gpus} GPUs"):
            print(name)
            _, rate = run(f"--module llama3 --config {config}", gpus, BY_NAME["h100"])
            print(f"  {rate:,.0f} tokens a second through the rank")


def run_table(only):
    for (mode, gpus), (their_rate, their_gib) in PUBLISHED.items():
        if only in (name := f"{mode} on {gpus} GPUs"):
            print(name)
            cost, rate = run(f"{TABLE_FLAGS} {MODE_FLAGS[mode]}", gpus, TABLE_GPU)
            gib = cost.peak_bytes / 2**30
            print(
                f"  {rate:,.0f} tokens a second for {their_rate:,} ({rate / their_rate - 1:+.0%}), "
                f"{gib:.1f} GiB for {their_gib} ({gib / their_gib - 1:+.0%})"
            )


def run_causes(only):
    """Leave the loss eager and price attention as flash's. Show what slowdown explains the rest."""
    for (mode, gpus), (their_rate, their_gib) in PUBLISHED.items():
        if only in (name := f"{mode} on {gpus} GPUs"):
            print(name)
            flags = f"{TABLE_FLAGS} {MODE_FLAGS[mode]} --compile.components=model"
            cost, rate = run(flags, gpus, TABLE_GPU)
            heavy = [each for each in cost.kernels if each.flops]
            older = [replace(each, op=each.op.replace("cudnn", "flash")) for each in heavy]
            heavy_us, older_us = (estimate.total_us(each, cost.rates) for each in (heavy, older))
            step_us, their_us = cost.step_us - heavy_us + older_us, cost.step_us * rate / their_rate
            print(
                f"  {their_us / step_us - 1:+.0%} tokens a second with flash; matmuls and "
                f"attention would be {1 + (their_us - step_us) / older_us:.2f} times as slow; "
                f"their memory is {their_gib * 2**30 / cost.peak_bytes:.2f} times ours"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("configs", "table", "causes"))
    parser.add_argument("--only", default="", help="a part of the names to run")
    args = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_assets(Path(folder))
        {"configs": run_configs, "table": run_table, "causes": run_causes}[args.part](args.only)


if __name__ == "__main__":
    main()
