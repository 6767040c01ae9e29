"""The shape padding pass, and the pattern matcher that applies it."""

from .private import Private, members

_PAD_MM = "torch._inductor.fx_passes.pad_mm:"
SHOULD_PAD = Private(_PAD_MM + "should_pad")
# The steps of the decision, each of which the pass looks up by name when it gets there.
ELIGIBLE = Private(_PAD_MM + "can_pad")
WORTHWHILE = Private(_PAD_MM + "_should_pad")
LARGE_K = Private(_PAD_MM + "should_pad_mm_bf16")
COMPUTE_BOUND = Private(_PAD_MM + "is_mm_compute_bound")
CACHED = Private(_PAD_MM + "get_cached_should_pad")
HEURISTIC = Private(_PAD_MM + "run_autoheuristic")
FASTER = Private(_PAD_MM + "is_padded_faster")
STEPS = (ELIGIBLE, WORTHWHILE, LARGE_K, COMPUTE_BOUND, CACHED, HEURISTIC, FASTER)
IS_PADDING_FREE = Private(_PAD_MM + "should_exclude_padding_time")
GET_TIMER = Private(_PAD_MM + "get_do_bench")
# The local functions that the pass hands to its timer.
TIMED_SIDES = {"orig_bench_fn": "plain", "pad_bench_fn": "padded"}
ALIGNMENT = Private(_PAD_MM + "get_alignment_size")
PADDED_LENGTH = Private(_PAD_MM + "get_padded_length")

# What it asks about the device.
CHECK_DEVICE = Private(_PAD_MM + "check_device")
HAS_TRITON = (
    Private(_PAD_MM + "has_triton", before=(2, 16)),
    Private(_PAD_MM + "has_triton_for_device", since=(2, 16)),
)
BACKEND_PADS = Private(_PAD_MM + "_pad_pass_measured", since=(2, 16))
DEVICE_TFLOPS = Private("torch._inductor.utils:get_device_tflops")
SHARED_MEMORY = Private("torch._inductor.autoheuristic.autoheuristic:get_gpu_shared_memory")
CACHED_PRECISION = Private(
    "torch._inductor.runtime.caching.encoders:get_matmul_precision_for_cache", since=(2, 15)
)

JOINT_PASSES = Private("torch._inductor.compile_fx:joint_graph_passes")
_MATCHER = "torch._inductor.pattern_matcher:"
REPLACE_MATCH = Private(_MATCHER + "ReplacementPatternEntry.replace_with_graph")

# These are reached through an instance or a config module.
members(_MATCHER + "Match.", "output_node", "output_nodes")
members(
    "torch._inductor.config:",
    *("shape_padding", "force_shape_pad", "pattern_matcher", "deterministic"),
    "post_grad_fusion_options",
)
