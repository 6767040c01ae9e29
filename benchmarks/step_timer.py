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
ROUNDS, SECONDS_IN_A_ROUND, PROFILED_STEPS, TIMEOUT_S = 4, 0.04, 3, 330
STEPS_BETWEEN_HOST_ROUNDS = 9  # a shared host's speed drifts within seconds
MOST_BUILT_AT_ONCE = 15  # for the memory of the GPU
PRELOADED = ["torch", "sympy"]  # nothing that may start CUDA, which a fork cannot use


class Servers:
    """Processes that each hold a step or the host's microbenchmarks, with their answers."""

    def __init__(self):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(PRELOADED)
        self._builders = self._context.Semaphore(MOST_BUILT_AT_ONCE)
        self._running = {}
        self.answers = collections.defaultdict(lambda: collections.defaultdict(list))

    def start(self, names):
        for name in names:
            ours, theirs = self._context.Pipe()
            process = self._context.Process(target=_serve, args=(name, theirs, self._builders))
            process.start()
            theirs.close()
            self._running[name] = process, ours
        self.ask("prepare", names)

    def ask(self, request, names):
        """Let some processes work at once. Stop those that fail."""
        pipes = {name: self._running[name][1] for name in names if name in self._running}
        deadline = time.monotonic() + TIMEOUT_S
        for pipe in pipes.values():
            pipe.send(request)
        for name, pipe in pipes.items():
            try:
                if not pipe.poll(max(deadline - time.monotonic(), 0)):
                    raise EOFError
                self.answers[name][request].append(pipe.recv())
            except (EOFError, OSError):
                print(f"{name} failed at {request}", flush=True)
                self.stop([name])

    def stop(self, names):
        for name in self._running.keys() & names:
            self._running.pop(name)[0].kill()


def measure(waves):
    """Return the GPU's side of each step, and the host's readings beside each wave of steps."""
    servers, steps = Servers(), {}
    for index, names in enumerate(waves):
        servers.start(names if index else [HOST, *names])
        for turn, name in enumerate(names * ROUNDS):
            if turn % STEPS_BETWEEN_HOST_ROUNDS == 0:
                servers.ask("time", [HOST])
            servers.ask("time", [name])
        servers.ask("end the wave", [HOST])
        servers.ask("start the profiler", names)
        for name in names:
            servers.ask("profile", [name])
            if servers.answers[name]["profile"]:
                steps[name] = _summary(name, servers.answers[name])
        servers.stop(names)
    servers.ask("readings", [HOST])
    servers.stop([HOST])
    return steps, servers.answers[HOST]["readings"][0]


def _summary(name, answers):
    return {
        "step_us": statistics.fmean(each["step_us"] for each in answers["time"]),
        # A CUDA graph allocates while it is recorded, and not when it is replayed.
        "peak_bytes": answers["time"][0]["recorded_bytes" if "graphs" in name else "peak_bytes"],
        **answers["profile"][0],
    }


def _serve(name, pipe, builders):
    try:
        pipe.recv()
        _serve_host(pipe) if name == HOST else _serve_step(STEPS[name], pipe, builders)
    except Exception:
        print(name, traceback.format_exc()[-1500:], flush=True)


def _serve_host(pipe):
    from pytest_padmm.calibrate.host import host_timer

    with host_timer() as timer:
        waves, rounds = [], []
        pipe.send(None)
        while (request := pipe.recv()) != "readings":
            if request == "time":
                rounds.append(timer.time_round())
            else:
                waves, rounds = [*waves, rounds], []
            pipe.send(None)
        pipe.send(msgspec.to_builtins([timer.readings(each) for each in waves]))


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
