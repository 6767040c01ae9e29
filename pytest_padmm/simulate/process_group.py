"""Make this process rank 0 of a cluster, in which every process group is torch's fake one."""

import contextlib
import functools
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed import HashStore, Store, rpc  # type: ignore[attr-defined]

from .._torch import distributed, private, simulating
from ..errors import CannotTell
from ..rules.cluster import Cluster
from .collectives import FakeCollectives, refuse_symmetric_memory
from .stand_in_class import stand_in_class

_signature = functools.cache(inspect.signature)  # a mesh asks for a group for each rank


class FakeRanks:
    """The other ranks, which never start. Nothing opens a port."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.collectives = cluster, FakeCollectives()
        self._undo = contextlib.ExitStack()
        self._has_groups = False

    @contextlib.contextmanager
    def patches(self) -> Iterator[None]:
        variables = self.cluster.environment()
        with (
            mock.patch.dict(os.environ, variables) if variables else contextlib.nullcontext(),
            mock.patch.object(dist, "TCPStore", stand_in_class(Store, _make_store)),
            mock.patch.object(dist, "split_group", _split_group),
            distributed.RENDEZVOUS_STORE.replace(_make_store),
            mock.patch.object(rpc, "init_rpc", _refuse_rpc, create=True),
            distributed.RENDEZVOUS.replace(self._rendezvous),
            distributed.MAKE_GROUP.wrap(self._make_group),
            distributed.DTENSOR_RANDOM_OP.wrap(_run_random_op),
            distributed.SET_UP_MESH.wrap(self._set_up_mesh),
            self._undo,
        ):
            yield

    def spawning_rank_zero(self) -> private.Patch:
        """Have `torch.multiprocessing.spawn` call its function here, for rank 0 alone."""

        def start(
            fn: Callable[..., Any], args: Any = (), nprocs: int = 1, *_: Any, **__: Any
        ) -> None:
            self._check_count("starts", nprocs, self.cluster.local_gpus)
            fn(0, *args)

        return private.together(
            distributed.START_PROCESSES.replace(start),
            mock.patch.object(torch.multiprocessing, "start_processes", start),
        )

    def _check_count(self, verb: str, ranks: int, expected: int) -> None:
        if ranks != expected:
            given = f"gpus={self.cluster.gpus}"
            raise ValueError(f"the program {verb} {ranks} ranks, and was given {given}")

    def _set_up_mesh(self, real: Callable[[Any], Any], mesh: Any) -> Any:
        """Refuse a whole mesh that leaves ranks out, since rank 0 would not stand for those."""
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe(1)))
        if mesh.size() != self.cluster.gpus and "init_device_mesh" in callers:
            raise ValueError(
                f"a mesh of {mesh.size()} GPUs cannot be used with gpus={self.cluster.gpus}: "
                "its sizes must multiply to the count of GPUs"
            )
        return real(mesh)

    def _rendezvous(self, url: str, rank: int, ranks: int, **_: Any) -> Iterator[Any]:
        yield _make_store(), max(rank, 0), self.cluster.gpus if ranks < 0 else ranks

    def _make_group(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Make a fake group that answers to the name of the backend that was asked for."""
        given = _signature(real).bind(*args, **kwargs).arguments
        if not given["global_ranks_in_group"]:
            self._check_count("asks for", given["group_size"], self.cluster.gpus)
            self._undo.callback(_destroy_groups, sys.excepthook)
        self._patch_for_groups()
        backend = given["backend"]
        devices = ("cuda",) if backend == "nccl" else ("cpu", "cuda")
        fake = dist.Backend(",".join(f"{device}:fake" for device in devices))
        group, store = real(**given | {"backend": fake, "backend_options": None, "device_id": None})
        distributed.rename_backend(group, backend)
        return group, store

    def _patch_for_groups(self) -> None:
        if self._has_groups:
            return
        self._has_groups = True
        distributed.FAKE_BACKEND.get()
        names = (name for name in simulating.ops_with_kernel("CPU") if name.startswith("c10d::"))
        run = torch.compiler.disable(self.collectives.run)
        kernels = {name: functools.partial(run, _op_named(name)) for name in names}
        self._undo.enter_context(distributed.CHUNK_WEIGHT.replace(_LazyChunks))
        for name in distributed.SYMMETRIC_MEMORY.values():
            self._undo.enter_context(name.replace(staticmethod(refuse_symmetric_memory)))
        for key in ("CPU", "CUDA"):
            self._undo.enter_context(simulating.kernels(key, kernels))


class _LazyChunks:
    """A weight's shards. FSDP would make a view for every rank, and then use one."""

    def __init__(self, tensor: torch.Tensor, num_chunks: int, dim: int) -> None:
        self._tensor, self._dim = tensor, dim
        self._length = -(-tensor.shape[dim] // num_chunks)

    def __getitem__(self, rank: int) -> torch.Tensor:
        start = rank * self._length
        length = min(self._length, self._tensor.shape[self._dim] - start)
        if rank and length <= 0:
            return self._tensor.new_empty(0)
        return self._tensor.narrow(self._dim, start, length)


def _run_random_op(real: Callable[..., Any], wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a random op without the wrapper that offsets its generator, and hides it from modes."""
    if torch.compiler.is_compiling() or distributed.is_faking():
        return real(wrapper, *args, **kwargs)
    _, _, op, *arguments = args
    return op(*arguments, **kwargs)


def _split_group(parent_pg: Any = None, split_ranks: Any = (), *_: Any, **__: Any) -> Any:
    """Make the part that holds this rank as a new group, since a fake one cannot be split."""
    parent = dist.get_process_group_ranks(parent_pg)
    own = next((ranks for ranks in split_ranks if dist.get_rank(parent_pg) in ranks), None)
    return own and dist.new_group([parent[each] for each in own])


def _refuse_rpc(*args: Any, **kwargs: Any) -> NoReturn:
    raise CannotTell("what torch.distributed.rpc costs, since it needs other processes")


def _op_named(name: str) -> Any:
    return getattr(torch.ops.c10d, name.removeprefix("c10d::")).default


def _make_store(*args: Any, **kwargs: Any) -> Any:
    return HashStore()


def _destroy_groups(excepthook: Any) -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
    distributed.forget_meshes()
    sys.excepthook = excepthook
