"""Verdicts between two H100s, on what `benchmarks/timers.py --record` stored on each."""

import collections
import json

import msgspec
import pytest
from conftest import DATA

from pytest_padmm.gate.compare import latency_verdicts
from pytest_padmm.gate.schema.baselines import Latency

RECORDED = {name: json.loads((DATA / f"h100_timers_{name}.json").read_text()) for name in "ab"}


def verdicts(there, here, slowdown, **changes):
    """By workload. Each reading has a first measurement, and one with twice the effort."""
    found = collections.defaultdict(list)
    for reading in RECORDED[here]["readings"]:
        if reading["slowdown"] == slowdown:
            stored = [RECORDED[there]["baselines"][reading["workload"]], *reading["latencies"]]
            before, *now = msgspec.convert([each | changes for each in stored], list[Latency])
            by_effort = {1: now[0], 2: now[1], 4: msgspec.structs.replace(now[1], disturbance="-")}
            judged = latency_verdicts.judge_with_retries(before, by_effort.get, threshold=3)
            found[judged.verdict].append(reading["workload"])
    return found


def test_they_are_two_gpus():
    assert RECORDED["a"]["gpu"] != RECORDED["b"]["gpu"]


@pytest.mark.parametrize("direction", ["ab", "ba"])
@pytest.mark.parametrize(("slowdown", "verdict", "count"), [(0, "same", 60), (0.04, "slower", 50)])
def test_each_verdict_is_right(direction, slowdown, verdict, count):
    found = verdicts(*direction, slowdown)
    assert {name: len(each) for name, each in found.items()} == {verdict: count}


def test_without_the_clocks_a_cooler_kernel_hides_four_percent():
    assert "4096x2730x1024" in verdicts("a", "b", 0.04, control=None)["same"]
