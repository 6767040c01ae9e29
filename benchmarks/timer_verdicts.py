"""Verdicts against stored baselines: with no change, with a planted slowdown and under load."""

import collections
import functools
import itertools
import subprocess
import sys

import msgspec
import torch
import torch.nn.functional as F
from timer_peers import MATMULS, matmul

from pytest_padmm._torch import autotuning
from pytest_padmm.gate.compare import latency_verdicts
from pytest_padmm.gate.schema.baselines import Latency
from pytest_padmm.harness import gpu_timer

THRESHOLD = 3
SLOWDOWNS = (0.04, 0.05)
UNCHANGED_CHECKS = 3  # of each workload in each process
SHORTEST_US = 20
SPIN = autotuning.SLEEP.get()
LOAD = """
import sys, time, torch
a = torch.randn(4096, 4096, dtype=torch.float16, device="cuda")
print((a @ a).shape, flush=True)
while True:
    for _ in range(int(sys.argv[1])):
        a @ a
    torch.cuda.synchronize()
    time.sleep(float(sys.argv[2]))
"""
LOADS = {"full load": ("20", "0"), "a tenth of full load": ("1", "0.002")}


class Baselines(msgspec.Struct):
    gpu: str
    latencies: dict[str, Latency]


def workloads():
    def random(*size):
        return torch.randn(size, dtype=torch.float16, device="cuda")

    torch.manual_seed(0)
    image, weight = random(1, 128, 320, 480), random(64, 128, 3, 3)
    return {
        **{"x".join(map(str, shape)): matmul(*shape) for shape in MATMULS},
        "2048x2048x2048": matmul(2048, 2048, 2048),
        "GPT-2 head, padded": matmul(8192, 768, 50264, torch.bfloat16, transposed=True),
        "64x4096x32000": matmul(64, 4096, 32000, transposed=True),
        "4096x2730x1024": matmul(4096, 2730, 1024, torch.bfloat16, transposed=True),
        "2048x2048x2048 float32": matmul(2048, 2048, 2048, torch.float32),
        "convolution": functools.partial(F.conv2d, image, weight),
        "softmax": functools.partial(torch.softmax, random(2048, 30522), 1),
        "negation of 64 MB": random(32 << 20).neg,
    }


def gpu():
    return str(torch.cuda.get_device_properties().uuid)


def measurer(call):
    return lambda effort: latency_verdicts.record(gpu_timer.timer().measure(call, effort=effort))


def record(file):
    latencies = {
        name: latency_verdicts.steadiest(measurer(call)) for name, call in workloads().items()
    }
    file.write_bytes(msgspec.json.encode(Baselines(gpu(), latencies)))


def judge(before, call):
    return latency_verdicts.confirmed(before, measurer(call), THRESHOLD)


def spinner():
    """A function that lengthens a call by a kernel of so many microseconds."""
    timer, cycles = gpu_timer.timer(), 200_000
    least, most = (timer.measure(functools.partial(SPIN, n)).median_us for n in (1, cycles))

    def slowed(call, extra_us):
        count = max(1, round((extra_us - least) / (most - least) * cycles))
        return lambda: (SPIN(count), call())

    return slowed


def trial(file):
    """A row for each check: workload, planted slowdown, its real size, and the judgement."""
    stored, rows = msgspec.json.decode(file.read_bytes(), type=Baselines), []
    slowed = spinner()
    for name, call in workloads().items():
        before = stored.latencies[name]
        unchanged = [judge(before, call) for _ in range(UNCHANGED_CHECKS)]
        rows += ((name, 0, 0, judged) for judged in unchanged)
        for slowdown in SLOWDOWNS if before.median_us >= SHORTEST_US else ():
            judged = judge(before, slowed(call, slowdown * unchanged[-1].now.median_us))
            rows.append(
                (name, slowdown, judged.now.median_us / unchanged[-1].now.median_us - 1, judged)
            )
    return stored.gpu != gpu(), rows


def report(trials):
    rows = [row for _, some in trials for row in some]
    print(
        f"Baselines from {'another' if trials[0][0] else 'THE SAME'} GPU, {len(trials)} processes"
    )
    for slowdown in (0, *SLOWDOWNS):
        chosen = [row for row in rows if row[1] == slowdown]
        real = sum(row[2] for row in chosen) / len(chosen)
        verdicts = collections.Counter(row[3].verdict for row in chosen)
        print(
            f"{slowdown:.1%} planted, {real:.1%} measured: {len(chosen)} checks, {dict(verdicts)}"
        )
    print("With no change, the range of the ratio as timed, and as judged:")
    unchanged = sorted((row for row in rows if not row[1]), key=lambda row: row[3].before.median_us)
    for name, group in itertools.groupby(unchanged, lambda row: row[0]):
        judged = [row[3] for row in group]
        raw, net = [j.ratio * j.machine.known for j in judged], [j.ratio for j in judged]
        print(
            f"  {name:24} {judged[0].before.median_us:7.1f} us  "
            f"{min(raw):.3f} to {max(raw):.3f}  {min(net):.3f} to {max(net):.3f}"
        )


def under_load(file):
    stored, calls = msgspec.json.decode(file.read_bytes(), type=Baselines), workloads()
    names = ["x".join(map(str, shape)) for shape in MATMULS]
    for load, options in LOADS.items():
        with subprocess.Popen(
            [sys.executable, "-c", LOAD, *options], stdout=subprocess.PIPE
        ) as other:
            try:
                other.stdout.readline()
                gated = [judge(stored.latencies[name], calls[name]).verdict for name in names]
                paired = [gpu_timer.timer().compare(calls[n], calls[n]).verdict for n in names]
            finally:
                other.kill()
        print(f"{load}: against baselines {gated}, paired {paired}")
