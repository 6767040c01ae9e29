"""Process groups, the ops behind collectives, and the tensors that wrap a rank's own."""

import functools
import sys
import traceback
from typing import Any

import torch

from .private import Private, members

_C10D = "torch.distributed.distributed_c10d:"
RENDEZVOUS = Private(_C10D + "rendezvous")
MAKE_GROUP = Private(_C10D + "_new_process_group_helper")
_WORLD = Private(_C10D + "_world")
_RESOLVE_GROUP = Private(_C10D + "_resolve_process_group")
FAKE_BACKEND = Private("torch.testing._internal.distributed.fake_pg:")  # its import registers it
SET_UP_MESH = Private("torch.distributed.device_mesh:DeviceMesh._setup_world_group_and_device")
SYMMETRIC_MEMORY = members(
    "torch._C._distributed_c10d:_SymmetricMemory.", "empty_strided_p2p", "rendezvous"
)
ACCELERATOR = Private("torch._C:_get_accelerator")
RENDEZVOUS_STORE = Private("torch.distributed.rendezvous:TCPStore")
START_PROCESSES = Private("torch.multiprocessing.spawn:start_processes")
members("torch.distributed:ProcessGroup.", "unbox", "_set_default_backend")
members("torch.distributed:Work.", "boxed", "unbox")

_CLEAR_DTENSOR_CACHES = (
    Private("torch.distributed.tensor.debug:_clear_sharding_prop_cache"),
    Private("torch.distributed.tensor._redistribute:_gen_transform_infos.cache_clear"),
    Private("torch.distributed.tensor._redistribute:clear_redistribute_planner_cache"),
)
_DTENSOR_RANDOM = Private("torch.distributed.tensor._random:")
Private("torch.distributed.tensor._random:_rng_tracker")
DTENSOR_RANDOM_OP = Private(
    "torch._prims.rng_prims:run_dtensor_rng_op.__class__.__call__", since=(2, 14)
)
CHUNK_WEIGHT = Private("torch.distributed.fsdp._fully_shard._fsdp_param:_chunk_with_empty")
_FSDP_GROUPS = str(Private("torch.distributed.fsdp._fully_shard._fsdp_param_group:"))

_IS_WRAPPER = Private("torch.utils._python_dispatch:is_traceable_wrapper_subclass_type")
_ACTIVE_MODE = Private("torch._C:_get_dispatch_mode")
_FAKE_MODE_KEY = Private("torch._C:_TorchDispatchModeKey.FAKE")
DISPATCH_KEY = Private("torch._C:DispatchKey")
members("torch:ops.aten.add.Tensor.", "_op_dk")

FUNCTIONAL, SYMMETRIC = "_c10d_functional", "symm_mem"
# The ops of these namespaces only call others, from their kernel for the first of these keys.
_COMPOSITE = (FUNCTIONAL, "_dtensor", "fsdp")
_COMPOSITE_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CPU")
HAS_KERNEL = Private("torch._C:_dispatch_has_kernel_for_dispatch_key")
# These ask a tensor for its device in order to make a wrapper, which autograd must see on `meta`.
MAKE_WRAPPER = ("__new__",)


def rename_backend(group: Any, backend: str) -> None:
    """Set what `get_backend` answers for a fake group."""
    groups = _WORLD.get().pg_map
    if group in groups:
        group._set_default_backend(group.BackendType.CUSTOM)  # which 2.11 leaves undefined
        groups[group] = (backend, *groups[group][1:])


def forget_meshes() -> None:
    """Clear what `DTensor` remembers, since an equal mesh of a later test has other groups."""
    if "torch.distributed.tensor" in sys.modules:
        for clear in _CLEAR_DTENSOR_CACHES:
            clear.get()()
        _DTENSOR_RANDOM.get()._rng_tracker = None


def group_named(name: Any) -> Any:
    """Return the group that a functional collective names."""
    return _RESOLVE_GROUP.get()(name) if isinstance(name, str) else name


def sharded_module() -> str | None:
    """Return the path of the module for which FSDP2 is starting a collective, if it is."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_globals.get("__name__") == _FSDP_GROUPS and "self" in frame.f_code.co_varnames:
            path = getattr(frame.f_locals["self"], "_module_fqn", None) or ""
            return ".".join(name for name in path.split(".") if name != "_orig_mod")
    return None


def count_results(op: Any) -> int:
    return len(op._schema.returns)


def is_functional(op: Any) -> bool:
    """Return whether an op of a compiled graph starts a collective, or waits for one."""
    return getattr(op, "namespace", None) in (FUNCTIONAL, "_dtensor", SYMMETRIC)


def is_composite(op: Any) -> bool:
    return op.namespace in _COMPOSITE


def call_composite(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run the op's own kernel, so that the active modes see the ops that it calls."""
    return op._op_dk(_own_kernel_key(op), *args, **kwargs)


@functools.cache
def _own_kernel_key(op: Any) -> Any:
    keys = (getattr(DISPATCH_KEY.get(), name) for name in _COMPOSITE_KEYS)
    return next(key for key in keys if HAS_KERNEL.get()(op.name(), key))


def is_wrapper_type(kind: type) -> bool:
    """Return whether a tensor class, such as `DTensor`, runs its ops on tensors that it holds."""
    return kind is not torch.Tensor and bool(_IS_WRAPPER.get()(kind))


def local_tensor(tensor: Any) -> torch.Tensor:
    """Return the first plain tensor within a wrapper, or else the tensor itself."""
    while is_wrapper_type(type(tensor)):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    plain: torch.Tensor = tensor
    return plain


def is_faking() -> bool:
    """Return whether ops run on fake tensors, as while `DTensor` works out a result's shape."""
    return _ACTIVE_MODE.get()(_FAKE_MODE_KEY.get()) is not None
