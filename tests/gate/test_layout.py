"""A stored cost as a reviewer sees it: short, with its totals, and changed only with its step."""

import difflib
import json
import pickle

import pytest
from conftest import DATA
from msgspec.structs import replace

from pytest_padmm.cost.counts import CountedKernel, Counts, Stall
from pytest_padmm.cost.order import Event, format_events
from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.gate import store
from pytest_padmm.gate.compare.cost import COST
from pytest_padmm.gate.schema.baselines import Entry, Place, StoredCost, Versions
from pytest_padmm.gate.schema.results import TestResult
from pytest_padmm.rules.gpus import GPUS

RATES = rates_for(GPUS["sm_90"])
VERSIONS = Versions("2.14.0", None, None, None)
KERNELS = [CountedKernel("aten", "add", "float32", (n,), {"plain": n << 20}) for n in range(1, 201)]


@pytest.fixture
def update(tmp_path):
    """Record a step as `--padmm-update` does, and return the file's lines."""

    def record(kernels=KERNELS, rates=RATES, **more):
        order = format_events(Event("launch", index) for index in range(len(kernels)))
        counts = Counts(tuple(kernels), {"": 1 << 30}, order=order, **more)
        cost = StoredCost(counts, "sm_90", rates)
        result = TestResult(Place("sm_90", "a.py", "t"), VERSIONS, [], Entry())
        result.observed.cost["1"] = cost
        entry = store.entry_of(result, Entry(cost={"1": COST.storable(cost)}), whole=True)
        path = store.Store(tmp_path).update("sm_90", "a.py", VERSIONS, {"t": entry}, (), ())
        stored = store.read(path).tests["t"].cost["1"].counts
        assert (stored.kernels, stored.order) == (counts.kernels, counts.order)
        return path.read_text().splitlines()

    return record


def added(before, now):
    return [line for line in difflib.ndiff(before, now) if line.startswith("+")]


def test_a_cost_starts_with_its_totals_and_has_a_line_for_each_kernel(update):
    lines = update()
    (key, totals), *_ = json.loads("".join(lines))["tests"]["t"]["cost"]["1"].items()
    assert (key, totals["kernels"], totals["estimated_peak_gib"]) == ("totals", 200, 1)
    assert totals["estimated_step_ms"] > totals["estimated_kernels_ms"] > 1
    assert len(lines) < len(KERNELS) + 50


@pytest.mark.parametrize("place", [0, 77, 200])
def test_a_new_kernel_changes_its_own_lines_and_the_totals(place, update):
    new = replace(KERNELS[0], op="clone", traits=("eager",), module='a "quoted" #ffff')
    changes = added(update(), update([*KERNELS[:place], new, *KERNELS[place:]]))
    assert "totals" in changes[0]
    assert sum("clone" in line for line in changes) == 1
    assert len(changes) <= 5


def test_other_rates_and_moved_lines_change_nothing(update):
    before = update(host_syncs=(Stall(".item()", "train.py:10"),))
    rooflines = {name: replace(each, gb_per_s=100.0) for name, each in RATES.rooflines.items()}
    slow = replace(RATES, rooflines=rooflines)
    assert update(rates=slow, host_syncs=(Stall(".item()", "train.py:14"),)) == before
    changes = added(before, update(rates=slow, host_syncs=(Stall(".cpu()", "train.py:14"),)))
    assert len(changes) == 2


def test_a_step_from_another_process_is_stored_alike(update):
    assert update(pickle.loads(pickle.dumps(KERNELS))) == update()


def test_equal_kernels_keep_their_places(update):
    assert sum('"op": "add"' in line for line in update(KERNELS[:1] * 3)) == 3


def test_an_update_leaves_the_text_of_other_entries(tmp_path):
    (old,) = DATA.glob("release_0.1/baselines/*/*/*.json")
    path = store.Store(tmp_path).path("sm_90", (2, 14), "test_a.py")
    path.parent.mkdir(parents=True)
    path.write_text(old.read_text())
    file = store.read(old)
    store.Store(tmp_path).update("sm_90", "test_a.py", file.versions, {"a": Entry()}, (), ())
    assert path.read_text().replace('    "a": {},\n', "") == old.read_text()

    store.write(path, file)
    assert store.read(path) == file
    assert path.read_text().count("\n") < old.read_text().count("\n") / 4
