"""The functions through which Inductor and Triton query the GPU, and their caches."""

from .private import Private, members

CUDA = members("torch.cuda:", "device.__enter__", "device.__exit__", "get_device_capability")
# What lies under the public functions of `torch.cuda`, which Dynamo knows by their identity.
DRIVER = members("torch.cuda:", "_lazy_init", "_device_count_nvml")
DEVICE_COUNT = Private("torch._C:_cuda_getDeviceCount", cuda_only=True)
CURRENT_DEVICE = Private("torch._C:_cuda_getDevice", cuda_only=True)
SYNCHRONIZE = Private("torch._C:_cuda_synchronize", cuda_only=True)
SELECT_DEVICE = tuple(
    Private(f"torch._dynamo.variables.ctx_manager:CUDADeviceVariable.{name}", since=(2, 14))
    for name in ("_exchange_fn", "_maybe_exchange_fn")
)
IS_CAPTURING = Private("torch.cuda.graphs:_cuda_isCurrentStreamCapturing")
PROPERTIES = "_get_device_properties"  # `torch.cuda` has it once the driver has started
CONSTANT_TYPES = Private("torch._dynamo.utils:common_constant_types")
RANDOM_STATE = members("torch.cuda:", "get_rng_state", "set_rng_state")
INTERFACE = members(
    "torch._dynamo.device_interface:CudaInterface.",
    *("is_available", "current_device", "is_bf16_supported"),
    *("get_device_properties", "Worker.get_device_properties"),
)
MAX_CLOCK_RATE = Private("torch._utils_internal:max_clock_rate")
ACCELERATOR = Private("torch._inductor.utils:_current_accelerator_device", since=(2, 15))

TRITON = Private("triton:")
TRITON_DRIVER = Private("triton.runtime:driver._active")
TRITON_TARGET = Private("triton.backends.compiler:GPUTarget")
PTXAS = Private("triton.backends.nvidia.compiler:get_ptxas")
USE_TORCHS_PTXAS = Private("torch._inductor.runtime.compile_tasks:_set_triton_ptxas_path")
members("triton:", "compile", "compiler.ASTSource")

# Of torch's modules only these are told that CUDA is available. Autograd, fake tensors and the
# random generators would go on to use it.
TOLD_OF_GPU = (
    *("torch._inductor.", "torch.utils._triton", "torch.amp.", "torch.nn.functional"),
    *("torch._dynamo.variables.torch", "torch._meta_registrations", "torch._utils"),
    *("torch.distributed.tensor.", "torch.distributed.fsdp.", "torch.distributed.algorithms."),
)
# Modules whose cached functions remember facts about the GPU. A test fails if another cached
# function reads one.
CACHING_MODULES = (
    Private("torch._inductor.codegen.cuda.cuda_env:"),
    Private("torch._inductor.runtime.hints:"),
    Private("torch._inductor.utils:"),
    Private("torch._utils_internal:"),
    Private("torch.utils._triton:"),
)
CACHING_FUNCTIONS = (
    Private("torch._inductor.codecache:CacheBase.get_system"),
    Private("torch._inductor.fx_passes.pad_mm:get_pad_cache"),
)
