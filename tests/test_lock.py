import threading
import time

from pytest_padmm.timing.lock import GpuLock, Use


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
