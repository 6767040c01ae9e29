"""Audit transformers models from their configs, with no GPU.

Usage: python benchmarks/audit_configs.py [large | architectures | hub | NAME]... [-- FLAG...]

`large` and `hub` start `padmm audit` afresh for each model, and give its time and peak memory.
`architectures` audits default configs in this process. A NAME is a transformers model type.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pytest_padmm.cli import main as padmm

LLAMA = {"model_type": "llama", "vocab_size": 128256, "num_key_value_heads": 8}
LLAMA |= {"max_position_embeddings": 8192, "dtype": "bfloat16"}
SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")
# With the most seconds and gigabytes that each may take.
LARGE = {"8B": ((4096, 14336, 32, 32), 60, 2), "70B": ((8192, 28672, 64, 80), 90, None)}
ARCHITECTURES = (
    *("llama", "mistral", "qwen3", "gemma3_text", "phi3", "gpt_neox", "falcon", "opt", "mixtral"),
    *("deepseek_v3", "roberta", "modernbert", "t5", "bart", "whisper", "vit", "clip", "resnet"),
)
HUB = ("openai-community/gpt2", "google-bert/bert-base-uncased")


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return f"hf:{folder}"


def answer(report):
    if not report.exists():
        return "no report"
    steps = json.loads(report.read_text())["steps"]
    report.unlink()
    firsts = (next((gain["why"] for gain in s.get("gains", ())), "nothing to gain") for s in steps)
    return "; ".join(
        f"{step['name']}, {step['time_us'] / 1000:.2f} ms: {first}"
        for step, first in zip(steps, firsts, strict=True)
    )


def in_subprocess(label, subject, flags, folder, most_s=None, most_gb=None):
    """Audit in a new process with empty caches, and return whether it kept within the limits."""
    report, start = folder / "audit.json", time.perf_counter()
    command = [sys.executable, "-m", "pytest_padmm", "audit", subject, f"--report={report}", *flags]
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env)
        _, status, usage = os.wait4(child.pid, 0)
    wall, gb = time.perf_counter() - start, usage.ru_maxrss / 1e6
    is_met = not status and wall <= (most_s or wall) and gb <= (most_gb or gb)
    used = f"{wall:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {gb:.2f} GB"
    print(label, *flags, f"{used}{'' if is_met else ', MISSED'}. {answer(report)}", flush=True)
    return is_met


def in_process(kind, flags, folder):
    import transformers

    transformers.AutoConfig.for_model(kind).save_pretrained(folder)
    report, errors = folder / "audit.json", io.StringIO()
    start, cpu = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
        status = padmm(["audit", f"hf:{folder}", f"--report={report}", *flags])
    outcome = f"EXIT {status}: {errors.getvalue().splitlines()[-1]}" if status else answer(report)
    times = f"{time.perf_counter() - start:.0f} s, {time.process_time() - cpu:.0f} s of CPU"
    print(f"{kind}: {times}. {outcome}", flush=True)
    return not status


def results(part, flags, folder):
    if part == "large":
        for label, (sizes, *limits) in LARGE.items():
            subject = write_config(folder, LLAMA | dict(zip(SIZES, sizes, strict=True)))
            for more in ([], ["--decode"], ["--backward"]):
                yield in_subprocess(label, subject, [*flags, *more], folder, *limits)
    elif part == "hub":
        yield from (in_subprocess(name, f"hf:{name}", flags, folder) for name in HUB)
    else:
        kinds = ARCHITECTURES if part == "architectures" else [part]
        yield from (in_process(kind, flags, folder) for kind in kinds)


def main(words):
    split = words.index("--") if "--" in words else len(words)
    parts, flags = words[:split] or ("large", "hub", "architectures"), words[split + 1 :]
    with tempfile.TemporaryDirectory() as folder:
        met = [
            each
            for part in parts
            for each in results(part, ["--target=sm_90", *flags], Path(folder))
        ]
    print(f"{sum(met)} of {len(met)} met")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
