"""Gate eight real architectures, in training and inference, against another GPU's baselines.

Usage:
  python benchmarks/model_gate.py record FOLDER   on one GPU
  python benchmarks/model_gate.py check FOLDER    on another

`check` runs three times with empty caches, and wants no red and a latency verdict for every step.
Then it switches shape padding off, and wants each step that slows by 5% to have a slower latency.
The file is also the test module that is gated.
"""

import argparse
import collections
import concurrent.futures
import os
import sys
import tempfile
from pathlib import Path

import pytest

from pytest_padmm import launch
from pytest_padmm.gate.compare import latency_verdicts

ROOT = Path(__file__).parents[1]
NAMES = ("llama", "qwen3", "gpt2", "bert", "xlm_roberta", "whisper", "t5", "eva02")
STEPS = 2 * len(NAMES)


@pytest.mark.padmm(memory_gb=3)
@pytest.mark.parametrize("mode", ["training", "inference"])
@pytest.mark.parametrize("name", NAMES)
def test_step(name, mode, gpu, inductor, padding_baseline, gpu_benchmark):
    import whole_models

    fn, kwargs, options = whole_models.STEPS[f"{name}-{mode}"](gpu)
    run = inductor(fn, kwargs=kwargs, **options)
    padding_baseline.check(run)
    gpu_benchmark(run)


def gate(baselines, *options, **environment):
    with tempfile.TemporaryDirectory() as name:
        environment |= {"TORCHINDUCTOR_CACHE_DIR": name, "TRITON_CACHE_DIR": f"{name}/triton"}
        environment |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
        words = [__file__, f"--padmm-baselines={baselines}", "--padmm-target=cuda", *options]
        words += ["--padmm-missing=fail", "-q", "--tb=short", "--benchmark-disable"]
        workers = f"-n{max(1, os.cpu_count() // 3)}"
        return launch.gate(sys.executable, ROOT, environment, Path(name), [*words, workers])


def latencies(report):
    """Yield each test with its latency's verdict and ratio, which are None if it has none."""
    for name, test in report.tests.items():
        verdict = next((f.status for f in test.findings if f.kind == "latency"), None)
        judged = None
        if verdict:
            before, now = test.result.stored.latency["1"], test.result.observed.latency["1"]
            judged = latency_verdicts.judge(before[0], now[0], threshold=3)
        yield name, test, verdict, judged


def unchanged(baselines):
    report = gate(baselines)
    rows = list(latencies(report))
    verdicts = collections.Counter(verdict for _, _, verdict, _ in rows)
    judgements = [judged for *_, judged in rows if judged]
    ratios = [each.ratio for each in judgements]
    flips = sum(f.kind == "flip" for test in report.tests.values() for f in test.findings)
    same_gpu = any(each.before.control.gpu == each.now.control.gpu for each in judgements)
    print(
        f"unchanged, on {'THE SAME' if same_gpu else 'another'} GPU: "
        f"{'RED' if report.is_red else 'green'}, {dict(verdicts)}, "
        f"{min(ratios):.3f} to {max(ratios):.3f}, {flips} with a flip"
    )
    return not report.is_red and verdicts["same"] + verdicts["faster"] == STEPS


def unpadded(baselines):
    right = True
    for name, test, verdict, judged in latencies(gate(baselines, TORCHINDUCTOR_SHAPE_PADDING="0")):
        print(f"without padding: {name.partition('[')[2]:36} {judged.ratio:.3f} {verdict}")
        right &= judged.ratio < 1.05 or (test.outcome, verdict) == ("failed", "slower")
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("baselines", type=lambda name: Path(name).resolve(), metavar="FOLDER")
    args = parser.parse_args()
    if args.action == "record":
        return int(gate(args.baselines, "--padmm-update").is_red)
    with tempfile.TemporaryDirectory() as locks, concurrent.futures.ThreadPoolExecutor(4) as pool:
        os.environ["PADMM_LOCK_DIR"] = locks  # the four gates take turns at the GPU
        runs = [pool.submit(check, args.baselines) for check in [*[unchanged] * 3, unpadded]]
        return int(not all(run.result() for run in runs))


if __name__ == "__main__":
    sys.exit(main())
