"""The calls of the CUDA runtime under `torch.cuda` and `torch.accelerator`, and tensor moves."""

import sys
import traceback

import torch

from .private import Private


def _bindings(*names: str) -> dict[str, Private]:
    return {name: Private(f"torch._C:_{name}", cuda_only=True) for name in names}


STREAMS = _bindings("cuda_getCurrentStream", "cuda_getDefaultStream", "cuda_setStream")
ACCELERATOR_STREAMS = _bindings("accelerator_getStream", "accelerator_setStream")
SYNCHRONIZE_ACCELERATOR = Private("torch._C:_accelerator_synchronizeDevice")
# These answer with the index of the only GPU, or have nothing to do.
ANSWER_ZERO = (
    *_bindings("cuda_setDevice", "cuda_resetPeakMemoryStats", "cuda_ipc_collect").values(),
    *_bindings("cuda_resetAccumulatedMemoryStats", "cuda_setMemoryFraction").values(),
    *_bindings("cuda_getMemoryFraction", "cuda_sleep", "cuda_clearCublasWorkspaces").values(),
    *_bindings("accelerator_getDeviceIndex", "accelerator_setDeviceIndex").values(),
    *_bindings("accelerator_exchangeDevice", "accelerator_maybeExchangeDevice").values(),
    *_bindings("accelerator_resetPeakStats", "host_emptyCache").values(),
    Private("torch.cuda.memory:_record_memory_history"),
    Private("torch.cuda:_exchange_device"),
    Private("torch.cuda:_maybe_exchange_device"),
)
DEFAULT_GENERATOR = Private("torch._C:_accelerator_getDefaultGenerator", since=(2, 14))

FOREACH_DEVICES = Private("torch.utils._foreach_utils:_get_foreach_kernels_supported_devices")
CAN_SHARE_DATA = Private("torch:_has_compatible_shallow_copy_type")
SWAP_TENSORS = Private("torch._C:_swap_tensor_impl")
_APPLY_DEFAULT_DEVICE = Private("torch.utils._device:DeviceContext.__torch_function__")
RESTORE_STORAGE = Private("torch.serialization:default_restore_location")
PIN_MEMORY = Private("torch:ops.aten._pin_memory.default")


def default_device() -> torch.device | None:
    """Return the device of the `with torch.device(...)` that the running op came through."""
    code = _APPLY_DEFAULT_DEVICE.get().__code__
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)) if frame.f_code is code)
    return next((frame.f_locals["self"].device for frame in frames), None)
