"""The methods of a tensor that would show a program the meta device, or call the driver."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from .._torch import cuda_runtime, distributed, eager, private, simulating
from ..source_lines import is_user_module
from .memory import Memory

_ADDRESS_SPACING = 1 << 40  # more than any storage's bytes


def as_on_cuda(memory: Memory) -> private.Patch:
    def is_on_gpu(tensor: Tensor) -> bool:
        local = distributed.local_tensor(tensor)
        return not eager.is_fake(local) and memory.is_on_gpu(local)

    def get_device(real: Callable[..., int], tensor: Tensor) -> int:
        return 0 if is_on_gpu(tensor) else real(tensor)

    def share_memory(real: Callable[..., Tensor], tensor: Tensor) -> Tensor:
        return tensor if is_on_gpu(tensor) else real(tensor)

    def legacy_type(
        real: Callable[..., Any], tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if dtype is None:
            return real(tensor).replace(".meta.", ".cuda.") if is_on_gpu(tensor) else real(tensor)
        name = f"{dtype.__module__}.{dtype.__name__}" if isinstance(dtype, type) else str(dtype)
        module, _, kind = name.rpartition(".")
        if module == "torch.cuda":
            return tensor.to("cuda", getattr(torch, kind).dtype, *args, **kwargs)
        return real(tensor, dtype, *args, **kwargs)

    return private.together(
        private.wrap_public(Tensor, "get_device", get_device),
        private.wrap_public(Tensor, "share_memory_", share_memory),
        private.wrap_public(Tensor, "type", legacy_type),
        cuda_runtime.RESTORE_STORAGE.wrap(_restore_storage),
        _with_addresses(is_on_gpu),
        _moves_in_place(),
    )


def _restore_storage(real: Callable[..., Any], storage: Any, location: str) -> Any:
    """Load onto the simulated GPU what `torch.load` would put on a real one."""
    if not location.startswith("cuda"):
        return real(storage, location)
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).cuda().untyped_storage()


def _with_addresses(is_on_gpu: Callable[[Tensor], bool]) -> private.Patch:
    """Give the user's code an address for each storage, by which it tells shared weights apart."""
    addresses = weakref.WeakKeyDictionary[torch.UntypedStorage, int]()
    unused = itertools.count(_ADDRESS_SPACING, _ADDRESS_SPACING)

    def address(storage: torch.UntypedStorage) -> int:
        if storage not in addresses:
            addresses[storage] = next(unused)
        return addresses[storage]

    def patched(owner: Any) -> private.Patch:
        real = owner.data_ptr

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def data_ptr(value: Any) -> int:
            asker = str(simulating.calling_frame().f_globals.get("__name__"))
            if not is_user_module(asker):
                return int(real(value))
            if isinstance(value, torch.UntypedStorage):
                return address(value) if value.device.type == "meta" else real(value)
            if not is_on_gpu(value):
                return int(real(value))
            return address(value.untyped_storage()) + int(real(value))  # which is its offset

        return mock.patch.object(owner, "data_ptr", data_ptr)

    return private.together(patched(Tensor), patched(torch.UntypedStorage))


def _moves_in_place() -> private.Patch:
    """Let `tensor.data = ...` cross devices, as in `Module.to`, so that tied weights stay tied."""
    data = Tensor.data

    def assign(tensor: Tensor, value: Tensor) -> None:
        if tensor.is_meta == value.is_meta:
            data.__set__(tensor, value)  # type: ignore[attr-defined]
        else:
            moved = value.detach().requires_grad_(tensor.requires_grad)
            cuda_runtime.SWAP_TENSORS.get()(tensor, moved)

    def can_share(real: Callable[..., bool], old: Tensor, new: Tensor) -> bool:
        return (old.is_meta != new.is_meta and type(new) is Tensor) or real(old, new)

    assign_unseen = torch.compiler.disable(assign)
    return private.together(
        mock.patch.object(Tensor, "data", property(data.__get__, assign_unseen)),  # type: ignore[attr-defined]
        cuda_runtime.CAN_SHARE_DATA.wrap(can_share),
    )
