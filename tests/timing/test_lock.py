import os
import subprocess
import sys
import threading
import time

import torch

from pytest_padmm.compile import benchmarking
from pytest_padmm.timing import memory
from pytest_padmm.timing.lock import GpuLock, Use, lock_file


def test_sharers_overlap_and_a_timing_overlaps_nobody(tmp_path):
    inside, seen = [], []

    def worker(name):
        lock = GpuLock(tmp_path / "gpu.lock")

        def stay(use):
            inside.append((name, use))
            time.sleep(0.005)
            seen.append([use for _, use in inside])
            inside.remove((name, use))

        with lock.holding(Use.SHARED):
            for _ in range(10):
                stay(Use.SHARED)
                with lock.holding(Use.NONE), lock.holding(Use.ALONE):
                    stay(Use.ALONE)

    threads = [threading.Thread(target=worker, args=(name,)) for name in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(seen) == 80
    assert all(uses == [Use.ALONE] for uses in seen if Use.ALONE in uses)
    assert [Use.SHARED] * 2 in [uses[:2] for uses in seen]


def test_a_killed_holder_releases_it(tmp_path):
    hold = f"""
import pathlib, time
from pytest_padmm.timing import memory
from pytest_padmm.timing.lock import GpuLock, Use, lock_file
with GpuLock(pathlib.Path({str(tmp_path / "gpu.lock")!r})).holding(Use.ALONE):
    print(flush=True)
    time.sleep(60)
"""
    entered = threading.Event()

    def enter():
        with GpuLock(tmp_path / "gpu.lock").holding(Use.SHARED):
            entered.set()

    with subprocess.Popen([sys.executable, "-c", hold], stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        threading.Thread(target=enter, daemon=True).start()
        kept_out = not entered.wait(0.2)
        holder.kill()
    assert kept_out
    assert entered.wait(10)


def test_a_tests_own_compile_leaves_the_gpu_to_others(tmp_path):
    lock, timed = GpuLock(tmp_path / "gpu.lock"), threading.Event()

    def time_something():
        with GpuLock(tmp_path / "gpu.lock").holding(Use.ALONE):
            timed.set()

    def backend(graph, inputs):
        other.start()
        assert timed.wait(10)
        return graph

    other = threading.Thread(target=time_something, daemon=True)
    with lock.holding(Use.SHARED), benchmarking.taking_turns(lock):
        assert torch.compile(lambda x: x + 1, backend=backend)(torch.zeros(())) == 1


def test_a_child_process_is_covered_by_its_parents_hold(tmp_path, monkeypatch):
    monkeypatch.setenv("PADMM_LOCK_DIR", str(tmp_path))
    with benchmarking.sharing(GpuLock(tmp_path / "gpu.lock")):
        assert lock_file(torch.device("cuda")) is None
    assert os.environ["PADMM_LOCK_DIR"] == str(tmp_path)


def test_large_tests_wait_for_memory(tmp_path):
    inside, seen = [], []

    def worker(gigabytes):
        with memory.reserved(tmp_path / "gpu.lock", gigabytes * 1e9, 20e9):
            inside.append(min(gigabytes, 20))
            time.sleep(0.15)
            seen.append(list(inside))
            inside.remove(min(gigabytes, 20))

    threads = [threading.Thread(target=worker, args=(size,)) for size in (8, 8, 12, 12, 0, 99)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(seen) == 6
    assert max(map(sum, seen)) == 20
    assert max(map(len, seen)) > 1
