"""Hold a rank's estimated peak and kernel time to a real GPU's, over the fake process group.

    python benchmarks/many_gpus.py --measure FILE    # on a GPU: store its side
    python benchmarks/many_gpus.py FILE              # anywhere: estimate, and compare

The steps warm up side by side, each in its own process, and are then measured one at a time.
Nothing of the meter runs on the GPU. The copies that stand in for collectives are left out.
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import os
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
sys.path[:0] = [str(ROOT := Path(__file__).parents[1]), str(ROOT / "tests")]

import distributed_steps
import torch
from distributed_steps import MEASURED, MEASURED_GPUS
from torch.profiler import ProfilerActivity, profile

from pytest_padmm.rules.cluster import Cluster
from pytest_padmm.rules.gpus import known_gpu
from pytest_padmm.simulate.process_group import FakeRanks

WARM_STEPS, STEPS = 4, 3
WARM_UP_S, ALL_S = 60, 88


def run(step, count):
    for _ in range(count):
        step()
    torch.cuda.synchronize()


def measure_step(step):
    first_peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    run(step, STEPS)
    found = {
        "step_us": round(1e6 * (time.perf_counter() - started) / STEPS),
        "peak_bytes": torch.cuda.max_memory_allocated(),
        "warm_up_peak_bytes": first_peak,
        "reserved_bytes": torch.cuda.max_memory_reserved(),
    }
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiled:
        run(step, STEPS)
    return found, profiled


def kernel_times(profiled):
    events, by_op = profiled.events(), collections.Counter()
    on_gpu = (e for e in events if e.device_type.name == "CUDA" and not e.is_user_annotation)
    total_us = sum(each.device_time for each in on_gpu)
    for event in (each for each in events if each.device_type.name == "CPU"):
        caller = event
        while caller and not caller.name.startswith("c10d::"):
            caller = caller.cpu_parent
        by_op["collectives" if caller else event.name] += sum(k.duration for k in event.kernels)
    return {
        "kernels_us": round((total_us - by_op["collectives"]) / STEPS),
        "by_op": {op: round(us / STEPS) for op, us in by_op.most_common(25) if us},
    }


def measure_in_process(name, folder, all_warm, turn):
    kind, size = MEASURED[name]
    with FakeRanks(Cluster(MEASURED_GPUS)).patches():
        try:
            torch.distributed.init_process_group("nccl")
            step = distributed_steps.STEPS[kind](size)
            torch.cuda.reset_peak_memory_stats()
            run(step, WARM_STEPS)
        except Exception:
            print(f"{name} failed:\n{traceback.format_exc()}", flush=True)
            return
        finally:
            with contextlib.suppress(threading.BrokenBarrierError):
                all_warm.wait(WARM_UP_S)
        with turn:
            found, profiled = measure_step(step)
        found |= {**kernel_times(profiled), "gpu": torch.cuda.get_device_name()}
        (folder / name).write_text(json.dumps(found))


def measure(path, names):
    spawning, deadline = multiprocessing.get_context("spawn"), time.monotonic() + ALL_S
    with tempfile.TemporaryDirectory() as folder:
        shared = Path(folder), spawning.Barrier(len(names)), spawning.Lock()
        processes = [spawning.Process(target=measure_in_process, args=(n, *shared)) for n in names]
        for process in processes:
            process.start()
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
        steps = {each.name: json.loads(each.read_text()) for each in sorted(Path(folder).iterdir())}
    path.write_text(json.dumps({"torch": torch.__version__, "steps": steps}, indent=1) + "\n")
    print(f"measured {len(steps)} steps; missing: {sorted(set(names) - set(steps))}")


def compare(path, names):
    for name, real in json.loads(path.read_text())["steps"].items():
        if name in names:
            kind, size = MEASURED[name]
            step, target = distributed_steps.STEPS[kind], known_gpu(real["gpu"]).target
            cost = distributed_steps.cost_of(step, size, MEASURED_GPUS, target)
            print(
                f"{name:28} peak {real['peak_bytes'] / 2**30:5.2f} GiB "
                f"{cost.peak_bytes / real['peak_bytes'] - 1:+6.1%}, "
                f"kernels {real['kernels_us'] / 1000:6.1f} ms "
                f"{cost.estimated_us / real['kernels_us'] - 1:+6.1%}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--measure", action="store_true")
    parser.add_argument("--only", nargs="+", choices=MEASURED, default=list(MEASURED))
    args = parser.parse_args()
    (measure if args.measure else compare)(args.file, args.only)


if __name__ == "__main__":
    main()
