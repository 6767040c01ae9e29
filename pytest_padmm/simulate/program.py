"""`ProgramSimulation`: a GPU for a whole test or script, whose code says "cuda"."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from .._torch import cuda_runtime, eager, private
from ..errors import CannotTell
from ..rules.gpus import Gpu
from ..source_lines import is_user_module
from . import attention, devices, live_objects, properties, sync_batch_norm, tensor_methods
from .cuda_runtime import CudaRuntime
from .process_group import FakeRanks
from .program_ops import ProgramOps
from .simulation import Simulation

_SEVERAL_GPUS = "what several GPUs in one process cost"


class _RankOps(ProgramOps):
    """A program's ops, with the collectives of its fake process groups."""

    def __init__(self, ranks: FakeRanks) -> None:
        super().__init__()
        self._collectives, self._local_gpus = ranks.collectives, ranks.cluster.local_gpus

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if isinstance(device := kwargs.get("device"), torch.device) and device.index:
            if self._local_gpus > 1:
                raise CannotTell(f"{_SEVERAL_GPUS}, as {self.reader.here()} uses {device}")
            self.guesses[f"{device} to be cuda:0, its only GPU"] = None
        if op.namespace != "c10d":
            return super().run(op, args, kwargs)
        with self.intercepted():
            return self._collectives.run(op, *args, **kwargs)


class ProgramSimulation(Simulation):
    """A simulation in which CPU tensors are the host's, and "cuda" tensors are meta ones.

    `to_imports` says whether a module that asks for a GPU while it is imported is told of one.
    """

    def __init__(self, gpu: Gpu, ranks: FakeRanks, to_imports: bool) -> None:
        super().__init__(gpu)
        self.ops = self._ops = _RankOps(ranks)
        self._runtime = CudaRuntime(gpu, ranks.cluster.local_gpus)
        self._audience = properties.Audience(users=True, imports=to_imports, data_loaders=True)

    @property
    def current_stream(self) -> int:
        return self._runtime.current_stream

    def patches(self) -> private.Patch:
        return private.together(
            _cached_answers_cleared(),
            super().patches(),
            self._runtime.patches(),
            tensor_methods.as_on_cuda(self._ops.memory),
            attention.answering_queries(self.gpu),
            sync_batch_norm.meta_kernels(),
            devices.shown_to_distributed(),
            cuda_runtime.FOREACH_DEVICES.wrap(lambda real: [*real(), "meta"]),
            register_module_parameter_registration_hook(self._ops.drop_values),
            mock.patch.object(torch.nn.DataParallel, "forward", _forward_on_one_gpu),
            self._in_new_threads(),
        )

    @contextlib.contextmanager
    def _in_new_threads(self) -> Iterator[None]:
        """Intercept ops in each thread that is started, as one that prefetches batches."""
        real_start = threading.Thread.start

        def start(thread: threading.Thread) -> None:
            real_run = thread.run

            def run() -> None:
                with self._ops.intercepted():
                    real_run()

            thread.run = run  # type: ignore[method-assign]
            real_start(thread)

        try:
            with mock.patch.object(threading.Thread, "start", start):
                yield
        finally:
            self._ops.is_closed = True  # a thread may outlive the test


def _forward_on_one_gpu(parallel: Any, *args: Any, **kwargs: Any) -> Any:
    """Stand in for `DataParallel`, whose scatter calls the driver."""
    if len(parallel.device_ids) > 1:
        raise CannotTell(f"{_SEVERAL_GPUS}, as in DataParallel")
    args, kwargs = eager.map_tensors(lambda tensor: tensor.cuda(), (args, kwargs))
    return parallel.module(*args, **kwargs)


@contextlib.contextmanager
def _cached_answers_cleared() -> Iterator[None]:
    """Clear the caches of functions that mention CUDA, so that no answer enters or leaves."""
    _clear_cached_answers()
    try:
        yield
    finally:
        _clear_cached_answers()


def _clear_cached_answers() -> None:
    for function in live_objects.instances(properties.CACHED_FUNCTION):
        code = getattr(getattr(function, "__wrapped__", None), "__code__", None)
        names = code.co_names if code and is_user_module(str(function.__module__)) else ()
        if any(name.endswith(("cuda", "cuda_available", "accelerator")) for name in names):
            function.cache_clear()
