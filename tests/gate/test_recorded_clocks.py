"""Verdicts between two H100s whose clocks under load differ by 3%."""

import json

import msgspec
import pytest
from conftest import DATA

from pytest_padmm.gate.compare import latency_verdicts
from pytest_padmm.gate.schema.baselines import Latency

RECORDED = json.loads((DATA / "two_h100s.json").read_text())
# It is 4% faster on the second GPU, which neither its clock nor a control shows.
UNEXPLAINED = "64x4096x32000"


def with_verdict(slowdown, backwards=False, control=True):
    for reading in RECORDED["readings"]:
        if reading["slowdown"] == slowdown:
            sides = [RECORDED["baselines"][reading["workload"]], reading["latency"]]
            sides = [side if control else side | {"control": None} for side in sides]
            before, now = msgspec.convert(sides[:: -1 if backwards else 1], list[Latency])
            yield reading["workload"], latency_verdicts.judge(before, now, threshold=3).verdict


def workloads(verdicts, wanted):
    return {name for name, verdict in verdicts if verdict in wanted}


def test_an_unchanged_workload_is_not_slower_on_the_faster_gpu():
    assert len(list(with_verdict(0))) == 24
    assert workloads(with_verdict(0), ["slower", "inconclusive"]) == set()


def test_five_percent_is_caught_on_it():
    assert len(list(with_verdict(0.05))) == 20
    assert workloads(with_verdict(0.05), ["same", "faster", "inconclusive"]) <= {UNEXPLAINED}


def test_an_unchanged_workload_is_not_slower_on_the_slower_gpu():
    assert workloads(with_verdict(0, backwards=True), ["slower"]) <= {UNEXPLAINED}


@pytest.mark.parametrize("workload", ["4096x4096x4096", "GPT-2 head, padded"])
def test_without_the_control_the_faster_gpu_hides_five_percent(workload):
    assert workload not in workloads(with_verdict(0.05, control=False), ["slower"])
