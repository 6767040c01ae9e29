"""Padding verdicts and baseline files, on records made by hand."""

import json
import threading

import pytest
from msgspec.structs import replace

from pytest_padmm.gate import store
from pytest_padmm.gate.compare import decisions
from pytest_padmm.gate.schema.baselines import (
    Buffer,
    Decision,
    Entry,
    Latency,
    Padding,
    Place,
    Versions,
)
from pytest_padmm.gate.store import Store

VERSIONS = Versions("2.11.0+cu130", "3.6.0", "13.0", None)
PADDED = Decision("mm", (8, 8, 9), "float32", "forward", (0, 0, 3), (0, 0, 3), "timed")


def timed(ratio, padded, **changes):
    padding = (0, 0, 3 if padded else 0)
    return replace(PADDED, timings_ms=(ratio, 1.0), padding=padding, **changes)


@pytest.mark.parametrize(
    ("before", "now", "changed", "unstable"),
    [
        (timed(7, True), timed(6, True), False, False),
        (timed(1.12, True), timed(1.13, True), False, True),
        (timed(1.12, True), timed(1.08, False), False, True),
        (timed(1.08, False), timed(1.12, True), False, True),
        (timed(7, True), timed(1.09, False), True, False),
        (timed(1.12, True), timed(0.7, False), True, False),
        (timed(1.12, True), timed(1.12, False), True, False),
        (timed(1.12, True), timed(1.12, False, multiplier=1.2), True, False),
        (timed(1.12, True), replace(PADDED, padding=(0, 0, 0), reason="disabled"), True, False),
        (PADDED, replace(PADDED, padding=(0, 0, 7)), True, False),
        (PADDED, replace(PADDED, misalignment=(0, 0, 7)), True, False),
        (PADDED, replace(PADDED, dtype="float16"), True, False),
        (PADDED, replace(PADDED, source="moved.py:9"), False, False),
    ],
)
def test_only_noise_may_turn_a_decision(before, now, changed, unstable):
    found = decisions.compare(Padding((before,), ()), Padding((now,), ()))
    assert (bool(found.matmuls), bool(found.unstable)) == (changed, unstable)


def aligned(*shape, **changes):
    return replace(
        Decision("mm", shape, "bfloat16", "forward", (0, 0, 0), (0, 0, 0), "aligned"), **changes
    )


def odd(*shape):
    return aligned(*shape, misalignment=(0, 0, -shape[2] % 8), reason="needs_timing")


def int8(*shape):
    return aligned(*shape, op="int_mm", dtype="int8", reason="ineligible")


@pytest.mark.parametrize(
    ("before", "now", "changes"),
    [
        ([aligned(64, 64, 8192)], [aligned(64, 64, 4096)], 0),
        ([aligned(64, 64, 64)], [aligned(8, 16, 32, op="addmm"), aligned(64, 64, 64)], 0),
        ([aligned(64, 64, 64), odd(8, 8, 9)], [odd(8, 8, 9)], 0),
        ([odd(64, 64, 1001)], [odd(128, 64, 1001)], 0),
        ([int8(64, 64, 64)], [int8(64, 64, 128)], 0),
        ([aligned(64, 64, 8192)], [odd(64, 64, 8190)], 1),
        ([odd(64, 64, 8190)], [aligned(64, 64, 8192)], 1),
        ([odd(64, 64, 1001)], [odd(64, 64, 1002)], 1),
        ([], [odd(64, 64, 1001)], 1),
        ([odd(64, 64, 1001)], [], 1),
        ([aligned(64, 64, 64)], [aligned(64, 64, 64, reason="ineligible")], 1),
        ([int8(64, 64, 64)], [int8(64, 64, 72)], 1),
        ([aligned(8, 8, 64, dynamic=("n",))], [aligned(8, 8, 63, dynamic=("n",))], 1),
    ],
)
def test_a_size_alone_is_no_padding_change(before, now, changes):
    assert decisions.compare(Padding(tuple(before), ()), Padding(tuple(now), ())).changes == changes


@pytest.mark.parametrize(
    ("size", "stride", "changes"),
    [((16, 2047), 2048, 0), ((8, 2047), 2112, 1), ((8, 1025), 1056, 1)],
)
def test_a_padded_buffer_may_only_get_more_rows(size, stride, changes):
    def padding(size, stride):
        return Padding((), (Buffer(size, (stride, 1), (size[1], 1), "float32", "forward"),))

    assert decisions.compare(padding((8, 2047), 2048), padding(size, stride)).changes == changes


@pytest.mark.parametrize(
    ("before_us", "now_us", "changed"),
    [
        ((52.8, 38.9), (90.8, 155), False),
        ((528, 389), (908, 1550), True),
        ((404, 128), (90, 155), True),
    ],
    ids=["as_two_hosts_read_it", "ten_times_as_long", "a_clear_gain_is_lost"],
)
def test_a_busy_host_may_turn_a_decision_only_between_short_readings(before_us, now_us, changed):
    before = replace(PADDED, timings_ms=tuple(us / 1000 for us in before_us))
    now = replace(PADDED, timings_ms=tuple(us / 1000 for us in now_us), padding=(0, 0, 0))
    found = decisions.compare(Padding((before,), ()), Padding((now,), ()))
    assert (bool(found.matmuls), bool(found.unstable)) == (changed, not changed)


def test_a_new_matmul_is_the_only_difference():
    new = replace(PADDED, shape=(4, 4, 9))
    found = decisions.compare(Padding((PADDED, PADDED), ()), Padding((new, PADDED, PADDED), ()))
    assert found.matmuls == [decisions.Pair(None, new)]


@pytest.mark.parametrize(
    ("candidates", "winner", "changed", "shown"),
    [
        (("b", "a"), "a", False, False),
        (("a", "b"), "b", False, True),
        (("a",), None, True, False),
        (("a", "b", "b"), "a", True, False),
        (None, None, False, False),
    ],
)
def test_candidates_are_gated_and_a_winner_is_only_shown(candidates, winner, changed, shown):
    before = replace(PADDED, candidates=candidates, winner=winner)
    now = replace(PADDED, candidates=("a", "b"), winner="a")
    found = decisions.compare(Padding((before,), ()), Padding((now,), ()))
    assert (bool(found.candidates), bool(found.winners)) == (changed, shown)


ENTRY = Entry(
    {"1": Padding((timed(7, True),), (), every_kind=True)},
    {"1": (Latency("method", 100, (99, 101), {}),)},
)


@pytest.fixture
def path(tmp_path):
    return Store(tmp_path).update("gpu", "a/test_a.py", VERSIONS, {"t": ENTRY}, (), ())


def test_a_file_is_sorted_and_has_one_matmul_on_a_line(path, tmp_path):
    assert path == tmp_path / "gpu/torch-2.11/a/test_a.json"
    assert ' {"op": "mm", "shape": [8, 8, 9], "dtype": "float32", ' in path.read_text()
    assert list(json.loads(path.read_text())) == ["format", "module", "tests", "versions"]
    assert store.read(path).tests == {"t": ENTRY}


def test_updates_at_once_lose_nothing(tmp_path):
    def update(test):
        Store(tmp_path).update("gpu", "../test_a.py", VERSIONS, {test: ENTRY}, (), ())

    threads = [threading.Thread(target=update, args=(str(test),)) for test in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for test in range(8):
        assert Store(tmp_path).find(
            Place("gpu", "../test_a.py", str(test)), (2, 11), "latency", "1"
        )
    assert (
        Store(tmp_path).find(Place("other", "../test_a.py", "0"), (2, 11), "latency", "1") is None
    )
    assert [file.name for file in tmp_path.rglob("*.*") if file.is_file()] == ["test_a.json"]
