"""The clocks of the host and the streams, on steps made by hand."""

import json
import random

import msgspec
import pytest
from conftest import ROOT
from msgspec.structs import replace

from pytest_padmm.calibrate.host import fit_host
from pytest_padmm.calibrate.readings import HostReading
from pytest_padmm.cost.counts import CountedKernel, CountedStep, Counts
from pytest_padmm.cost.order import Event, fold_repeats, format_events, parse_events
from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.cost.price.step import Cost
from pytest_padmm.cost.price.timeline import price
from pytest_padmm.gate.compare.cost import judge, record
from pytest_padmm.rules.gpus import GPUS

SHIPPED = rates_for(GPUS["sm_90"])
# A launch takes the host 10 us, a replay 5 us, and nothing else takes it any time.
RATES = replace(
    SHIPPED, host=dict.fromkeys(SHIPPED.host, 0.0) | {"other kernel": 10.0, "replay": 5.0}
)


def kernel(time_us):
    return CountedKernel("aten", "add", "float32", (time_us,), {"plain": 1})


def timeline(order, *times_us):
    counts = Counts(tuple(map(kernel, times_us)), {}, order=order)
    return price(counts, RATES, lambda kernel, rates: kernel.shape[0])


@pytest.mark.parametrize(
    ("order", "step_us", "host_us", "limit"),
    [
        ("[launch:0]*5", 50, 50, "the host"),
        ("[launch:1]*5", 500, 50, "the GPU"),
        ("launch:1 [launch:0]*5", 110, 60, "the GPU"),
        ("[launch:0]*5 launch:1 sync", 160, 60, "the host"),
        ("launch:1 [launch:0]*5 sync", 120, 60, "the GPU"),
        ("replay [replayed:0]*5", 10, 5, "the GPU"),
        ("launch:1 stream:1 launch:1 sync_device", 120, 20, "the host"),
        ("launch:1 record stream:1 wait launch:1 sync:1", 210, 20, "the host"),
        ("launch:1 record launch:1 sync_event", 200, 20, "the GPU"),
    ],
)
def test_the_time_from_one_step_to_the_next(order, step_us, host_us, limit):
    found = timeline(order, 2, 100)
    assert (found.step_us, found.host_us, found.limit) == (step_us, host_us, limit)


def test_folding_keeps_every_event_and_depth_adds_no_length():
    draw = random.Random(0)
    for _ in range(50):
        runs = (
            [Event("launch", draw.randrange(4)) for _ in range(draw.randrange(5))] for _ in "abc"
        )
        events = [event for run in runs for event in run * draw.randrange(1, 9)]
        assert parse_events(fold_repeats(format_events(events)), 4) == events
    assert fold_repeats("graph:9" + " launch:0 view" * 80) == "graph:9 [launch:0 view]*80"
    assert fold_repeats(("graph:9" + " launch:0 view" * 80 + " ") * 40) == (
        "[graph:9 [launch:0 view]*80]*40"
    )


@pytest.mark.parametrize(
    ("order", "cause"),
    [("launch:1", "names no kernel"), ("nap", "no event"), ("[view]*999999999", "at most")],
)
def test_a_damaged_order_is_refused(order, cause):
    with pytest.raises(ValueError, match=cause):
        Counts((kernel(1),), {}, order=order)


def cost_of(order, *kernels, peak=1 << 30):
    counts = Counts(kernels, {"": peak}, order=order)
    return Cost(CountedStep(counts, counts), SHIPPED)


def moving(megabytes):
    return CountedKernel("aten", "add", "float32", (1,), {"plain": int(megabytes * 1e6)})


def test_a_stored_cost_is_priced_as_the_step_itself():
    order = format_events(Event("launch", index) for index in range(60))
    cost = cost_of(f"{order} sync", *[moving(1), moving(90)] * 30)
    stored = record(cost, "sm_90").counts
    assert (len(stored.kernels), stored.order) == (2, "[launch:0 launch:1]*30 sync")
    assert price(stored, SHIPPED).step_us == pytest.approx(cost.step_us)


@pytest.mark.parametrize(
    ("order", "megabytes", "status"),
    [
        ("[launch:0]*40", 1, "same"),
        ("[launch:0]*40 [view]*200", 1, "slower"),
        ("[launch:0]*40", 3, "slower"),  # the host still limits the step
        ("replay [replayed:0]*40", 3, "faster"),
    ],
)
def test_the_step_or_its_kernels_may_fail_the_check(order, megabytes, status):
    before = Counts((replace(moving(1), calls=40),), {}, order="[launch:0]*40")
    now = Counts((replace(moving(megabytes), calls=40),), {}, order=order)
    assert judge(before, now, SHIPPED, 3).status == status


def test_a_budget():
    cost = cost_of("launch:0", moving(3000), peak=2 << 30)
    cost.assert_within(ms=2, gib=2)
    with pytest.raises(AssertionError, match=r"takes [\d.]+ ms, estimated.*0.5 ms; the GPU limits"):
        cost.assert_within(ms=0.5, gib=2)
    with pytest.raises(AssertionError, match="peak memory is 2 GiB"):
        cost.assert_within(gib=1.9)
    with pytest.raises(AssertionError, match="no kernel"):
        cost_of("").assert_within(ms=1)
    for budget in ({}, {"ms": float("nan")}, {"gib": -1}, {"ms": "5"}):
        with pytest.raises(ValueError, match=r"budget|positive"):
            cost.assert_within(**budget)


def test_the_chrome_trace_has_a_track_for_the_host_and_each_stream(tmp_path):
    cost = cost_of("launch:0 stream:1 launch:0 sync_device", moving(3000))
    cost.save_trace(tmp_path / "step.json")
    events = json.loads((tmp_path / "step.json").read_text())["traceEvents"]
    tracks = [each["args"]["name"] for each in events if each["name"] == "thread_name"]
    assert tracks == ["host", "stream 0", "stream 1"]
    end_us = max(each["ts"] + each["dur"] for each in events if each["ph"] == "X")
    assert end_us == pytest.approx(cost.step_us)


def test_the_hosts_rates_are_what_a_fit_of_its_microbenchmarks_gives():
    saved = (ROOT / "benchmarks" / "host_readings.json").read_bytes()
    fitted = fit_host(msgspec.json.decode(saved, type=list[HostReading]))
    assert fitted == pytest.approx(SHIPPED.host, rel=0.01)


def test_a_drawing_shows_the_last_steps_kernels_while_the_host_waits():
    timeline = cost_of("launch:0 sync [launch:0]*9", moving(3000)).timeline
    busy = [each for each in timeline.bars() if each.track == "stream 0"]
    assert sum(each.end_us - each.start_us for each in busy) > 0.98 * timeline.step_us
    assert max(each.end_us for each in busy) == pytest.approx(timeline.step_us)


def test_an_op_of_many_kernels_takes_the_host_longer_to_launch():
    def host_us(op, *traits, **terms):
        counted = CountedKernel("aten", op, "float32", (1 << 16,), {"plain": 1}, 0, terms, traits)
        return cost_of("launch:0", counted).host_us

    assert host_us("sort", "long") > 3 * host_us("add")
    short, long = (host_us("cudnn_rnn", **{"time step": steps}) for steps in (20, 200))
    assert long > 8 * short


def test_kernels_that_a_library_runs_side_by_side_shorten_the_step():
    shape, traits = (8, 768, 768, 16, 500, 128), ("channels_first", "1d")
    grouped = CountedKernel("convolution", "convolution", "bfloat16", shape, {}, traits=traits)
    cost = cost_of("launch:0", grouped)
    assert cost.step_us < cost.estimated_us / 2
