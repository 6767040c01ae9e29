"""Inductor's entry points, settings, caches and lowering."""

from typing import Any

from .private import Patch, Private, members, together

COMPILE = Private("torch._inductor:compile")
COMPILE_FX = Private("torch._inductor.compile_fx:compile_fx")
COMPILE_FX_INNER = Private("torch._inductor.compile_fx:compile_fx_inner")
LOWER_GRAPH = Private("torch._inductor.compile_fx:_compile_fx_inner")  # backward graphs too
BACKEND = Private("torch:_TorchCompileInductorWrapper")
CALL_BACKEND = Private("torch:_TorchCompileInductorWrapper.__call__")
CPP_COMPILER = Private("torch._inductor.cpp_builder:get_cpp_compiler")
NO_CPP_COMPILER = Private("torch._inductor.exc:InvalidCxxCompiler")

CONFIG = Private("torch._inductor:config")
PATCH_CONFIG = Private("torch._inductor.config:patch")
MODE_OPTIONS = Private("torch._inductor:list_mode_options")
FALLBACK_RANDOM = Private("torch._inductor.config:fallback_random")
USES_JOINT_PASSES = Private("torch._inductor.config:use_joint_graph_passes")

GRAPH_CACHES = members(
    "torch._inductor.config:",
    *("fx_graph_cache", "fx_graph_remote_cache", "autotune_local_cache", "autotune_remote_cache"),
)
AUTOGRAD_CACHES = members(
    "torch._functorch.config:", "enable_autograd_cache", "enable_remote_autograd_cache"
)
MEMOIZERS = Private("torch._inductor.runtime.caching.interfaces:")
LOCAL_CACHE_PATH = Private("torch._inductor.codecache:CacheBase.get_local_cache_path")

CODEGEN = Private("torch._inductor.graph:GraphLowering.codegen")
COMPILE_TO_MODULE = Private("torch._inductor.graph:GraphLowering.compile_to_module")
CONSTANT_NAME = Private("torch._inductor.graph:GraphLowering.constant_name")
LAYOUT = Private("torch._inductor.ir:Layout")
PAD_STRIDES = Private("torch._inductor.ir:Layout._pad_strides")
VIRTUALIZED = Private("torch._inductor.virtualized:V")
FOLD_CONSTANT = Private(
    "torch._inductor.fx_passes.joint_graph:UniformValueConstantFolder._deduce_value"
)
SET_TRITON_DRIVER = Private("torch._inductor.runtime.triton_helpers:set_driver_to_gpu")

# These are reached through an instance or a config module.
members("torch._inductor.config:", "get_config_copy", "get_type")
members("torch._inductor.sizevars:SizeVarAllocator.", "optimization_hint")
members(
    "torch._inductor.ir:IRNode.",
    *("get_size", "get_stride", "maybe_get_stride", "get_dtype", "get_name"),
    *("get_output_spec", "has_tensor_output"),
)


def without_autograd_cache() -> Patch:
    """Force AOTAutograd's cache off: its key is the graph before the padding pass, and a hit
    skips that pass. If torch caches there in another way, a compile records no graph and fails.
    """
    return together(*(cache.force(False) for cache in AUTOGRAD_CACHES.values()))


def boxed(function: Any) -> Any:
    """Mark a function as one to which AOTAutograd passes its arguments in one list."""
    function._boxed_call = True
    return function


# The setting that has Inductor time a template's fusions.
TIMED_FUSION = "benchmark_epilogue_fusion"
if Private("torch._inductor.config:benchmark_template_fusion", since=(2, 15)).exists:
    TIMED_FUSION = "benchmark_template_fusion"
