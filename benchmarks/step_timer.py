"""Time the public steps on the GPU, with nothing of the package in their processes.

Many processes compile side by side. Then each is measured while the others wait, in turns with a
process that calibrates the host.
"""

import collections
import gc
import multiprocessing
import statistics
import time
import traceback

import msgspec
import torch
from public_steps import STEPS

HOST = "host"
ROUNDS, SECONDS_IN_A_ROUND, PROFILED_STEPS, TIMEOUT_S = 3, 0.04, 3, 240
MOST_BUILT_AT_ONCE = 15  # for the memory of the GPU
PRELOADED = ["torch", "sympy"]  # nothing that may start CUDA, which a fork cannot use


def measure(names):
    """Return the GPU's side of each step, and the readings of the host."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    pipes, processes, builders = {}, [], context.Semaphore(MOST_BUILT_AT_ONCE)
    for name in [HOST, *names]:
        pipes[name], theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(name, theirs, builders)))
        processes[-1].start()
        theirs.close()
    results = collections.defaultdict(lambda: collections.defaultdict(list))

    def ask(request, group):
        """Let a group of processes work at once. Forget those that fail."""
        group, deadline = [name for name in group if name in pipes], time.monotonic() + TIMEOUT_S
        for name in group:
            pipes[name].send(request)
        for name in group:
            try:
                if not pipes[name].poll(max(deadline - time.monotonic(), 0)):
                    raise EOFError
                results[name][request].append(pipes[name].recv())
            except (EOFError, OSError):
                print(f"{name} failed at {request}", flush=True)
                processes[[HOST, *names].index(name)].kill()
                del pipes[name]

    ask("prepare", [HOST, *names])
    for index in range(ROUNDS):
        for name in names:
            ask("time", [name])
        if index == 0:
            ask("time", [HOST])
    ask("start the profiler", names)
    for name in names:
        ask("profile", [name])
    for process in processes:
        process.kill()
    steps = {
        name: {
            "step_us": statistics.median(each["step_us"] for each in own["time"]),
            # A CUDA graph allocates while it is recorded, and not when it is replayed.
            "peak_bytes": own["time"][0]["recorded_bytes" if "graphs" in name else "peak_bytes"],
            **own["profile"][0],
        }
        for name, own in results.items()
        if name != HOST and own["profile"]
    }
    return steps, next(iter(results[HOST]["time"]), [])


def _serve(name, pipe, builders):
    try:
        pipe.recv()
        _serve_host(pipe) if name == HOST else _serve_step(STEPS[name], pipe, builders)
    except Exception:
        print(name, traceback.format_exc()[-1500:], flush=True)


def _serve_host(pipe):
    from pytest_padmm.calibrate.host import measure_host

    def wait_for_quiet():
        pipe.send(None)
        pipe.recv()

    pipe.send(msgspec.to_builtins(measure_host(wait_for_quiet)))


def _serve_step(build, pipe, builders):
    with builders:
        step = build()
        _repeat(step, 1)
        torch.cuda.reset_peak_memory_stats()
        _repeat(step, 3)
        recorded_bytes = torch.cuda.max_memory_allocated()
        torch.cuda.empty_cache()
    gc.collect()
    gc.freeze()
    answer = None
    while True:
        torch.cuda.empty_cache()
        pipe.send(answer)
        request = pipe.recv()
        answer = _time(step) if request == "time" else _profile(step, request == "profile")
        answer["recorded_bytes"] = recorded_bytes


def _repeat(step, count):
    """Return the time of a step in microseconds."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - started) / count


def _time(step):
    _repeat(step, 2)
    torch.cuda.reset_peak_memory_stats()
    count = min(max(int(1e6 * SECONDS_IN_A_ROUND / _repeat(step, 1)), 5), 50)
    return {"step_us": _repeat(step, count), "peak_bytes": torch.cuda.max_memory_allocated()}


def _profile(step, is_wanted):
    """Return the kernels' time, and that of each op by its sizes. A first start is slow."""
    step = step if is_wanted else lambda: torch.ones(1, device="cuda")
    _repeat(step, 1)
    with torch.profiler.profile(record_shapes=True) as profile:
        _repeat(step, PROFILED_STEPS)
    events = profile.profiler.kineto_results.events()
    ops = {
        each.correlation_id(): f"{each.name()} {[size for size in each.shapes() if size][:3]}"
        for each in events
        if each.device_type().name == "CPU" and not each.linked_correlation_id()
    }
    by_op = collections.Counter()
    for each in events:
        if each.device_type().name == "CUDA" and not each.is_user_annotation():
            op = ops.get(each.linked_correlation_id(), "")
            by_op[f"{op} | {each.name()[:70]}"] += each.duration_ns() / 1000 / PROFILED_STEPS
    return {"kernel_us": by_op.total(), "ops": by_op}
