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
from pytest_padmm.compile import gpu_timer
from pytest_padmm.gate.compare import latency_verdicts
from pytest_padmm.gate.schema.baselines import Latency

THRESHOLD = 3
SLOWDOWN = 0.04
EFFORTS = (1, 2)  # a check that needs a third measurement counts as inconclusive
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


class Reading(msgspec.Struct):
    workload: str
    slowdown: float
    latencies: list[Latency]  # at each effort


class Recording(msgspec.Struct):
    """One GPU's baselines, and its readings to judge against another's."""

    gpu: str
    baselines: dict[str, Latency]
    readings: list[Reading]


def read(file):
    return msgspec.json.decode(file.read_bytes(), type=Recording)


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


def measurer(call):
    return lambda effort: latency_verdicts.record(gpu_timer.timer().measure(call, effort=effort))


def baselines():
    found = {
        name: latency_verdicts.measure_for_baseline(measurer(call))
        for name, call in workloads().items()
    }
    return next(iter(found.values())).control.gpu, found


def judge(before, call):
    return latency_verdicts.judge_with_retries(before, measurer(call), THRESHOLD)


def spinner():
    """A function that lengthens a call by a kernel of so many microseconds."""
    timer, cycles = gpu_timer.timer(), 200_000
    least, most = (timer.measure(functools.partial(SPIN, n)).median_us for n in (1, cycles))

    def slowed(call, extra_us):
        count = max(1, round((extra_us - least) / (most - least) * cycles))
        return lambda: (SPIN(count), call())

    return slowed


def readings():
    found, slowed = [], spinner()
    for name, call in workloads().items():
        found.append(plain := Reading(name, 0, list(map(measurer(call), EFFORTS))))
        if (median := plain.latencies[-1].median_us) >= SHORTEST_US:
            measure = measurer(slowed(call, SLOWDOWN * median))
            found.append(Reading(name, SLOWDOWN, list(map(measure, EFFORTS))))
    return found


def with_verdict(before, reading):
    stored = dict(zip(EFFORTS, reading.latencies, strict=True))
    absent = msgspec.structs.replace(reading.latencies[-1], disturbance="it was not measured")
    return latency_verdicts.judge_with_retries(
        before, lambda effort: stored.get(effort, absent), THRESHOLD
    )


def report(first, second):
    for there, here in itertools.permutations([first, second]):
        print(f"Baselines from {there.gpu}, readings from {here.gpu}")
        rows = [
            (each, with_verdict(there.baselines[each.workload], each)) for each in here.readings
        ]
        for slowdown in (0, SLOWDOWN):
            verdicts = [found.verdict for each, found in rows if each.slowdown == slowdown]
            print(f"  {slowdown:.0%} planted: {dict(collections.Counter(verdicts))}")
        print("  With no change, the range of the ratio as timed, and as judged:")
        for name, before in there.baselines.items():
            own = [found for each, found in rows if (each.workload, each.slowdown) == (name, 0)]
            raw, net = [j.ratio * j.explained for j in own], [j.ratio for j in own]
            print(
                f"    {name:24} {before.median_us:7.1f} us  "
                f"{min(raw):.3f} to {max(raw):.3f}  {min(net):.3f} to {max(net):.3f}"
            )


def under_load(stored):
    calls = workloads()
    names = ["x".join(map(str, shape)) for shape in MATMULS]
    for load, options in LOADS.items():
        with subprocess.Popen(
            [sys.executable, "-c", LOAD, *options], stdout=subprocess.PIPE
        ) as other:
            try:
                other.stdout.readline()
                gated = [judge(stored.baselines[name], calls[name]).verdict for name in names]
                paired = [gpu_timer.timer().compare(calls[n], calls[n]).verdict for n in names]
            finally:
                other.kill()
        print(f"{load}: against baselines {gated}, paired {paired}")
