"""ATen's private ops, and sets of ops by what they do to their values."""

from ..rules.matmul_ops import MATMUL_OPS
from .private import Private, members

PRIVATE_MATMULS = {
    name: Private(f"torch:ops.aten._{name}")
    for name in MATMUL_OPS
    if name.startswith(("int_", "scaled_", "grouped_"))
}
UNSAFE_VIEW = Private("torch:ops.aten._unsafe_view")
# For the suites, which test the functions and need not name them.
SCALED_MM_FUNCTION = Private("torch:_scaled_mm")
INT_MM_FUNCTION = Private("torch:_int_mm")


def _listed(*names: str) -> set[str]:
    return set(members("torch:ops.aten.", *names))


COPIES = _listed("_to_copy", "copy")
MATMULS = _listed(*MATMUL_OPS.keys() - {*PRIVATE_MATMULS, "addmm_activation"})
SCALED_MATMULS = {f"_{name}" for name in MATMUL_OPS if name.startswith("scaled_")}
GROUPED_MATMULS = {f"_{name}" for name, op in MATMUL_OPS.items() if op.is_grouped}
ADDITIONS = _listed("add", "sub", "rsub")
CORRECTLY_ROUNDED = ADDITIONS | COPIES | _listed("mul")
EXPONENTIALS = _listed("exp", "exp2", "sigmoid", "silu", "pow")
RELATIVELY_ACCURATE = CORRECTLY_ROUNDED | _listed("div", "reciprocal", "sqrt", "rsqrt")
# Small whole numbers stay exact in these, and models count on that for masks and positions.
COUNTING = CORRECTLY_ROUNDED | _listed("sum", "cumsum")
# Sums of their arguments' elements or of products of them.
SUMS = MATMULS | SCALED_MATMULS | GROUPED_MATMULS | _listed(
    "sum", "mean", "cumsum", "convolution", "convolution_backward", "avg_pool2d", "avg_pool3d",
    "_adaptive_avg_pool2d", "embedding_dense_backward", "index_add", "scatter_add",
    "avg_pool2d_backward", "_adaptive_avg_pool2d_backward", "max_pool2d_with_indices_backward",
    "var_mean", "std_mean", "upsample_bilinear2d", "upsample_bilinear2d_backward",
    "upsample_nearest2d_backward",
)  # fmt: skip
# Ops with sums or differences inside, which are taken apart to reach them.
COMPOUND = _listed(
    "_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data",
    "native_layer_norm", "native_layer_norm_backward", "native_group_norm", "nll_loss_forward",
    "native_group_norm_backward", "native_batch_norm", "native_batch_norm_backward",
    "cudnn_batch_norm", "cudnn_batch_norm_backward", "_fused_rms_norm_backward",
    "gelu", "gelu_backward", "silu_backward", "tanh_backward", "sigmoid_backward", "mish_backward",
    "addcmul", "addcdiv", "lerp", "logsumexp", "_safe_softmax", "elu", "hardswish", "hardsigmoid",
    "binary_cross_entropy_with_logits",
)  # fmt: skip
# Ops that only move or choose elements, or whose results are whole.
MOVES = _listed(
    "cat", "stack", "clone", "constant_pad_nd", "index", "index_select", "gather", "embedding",
    "where", "masked_fill", "_unsafe_view", "neg", "abs", "relu", "threshold_backward", "max",
    "min", "amax", "amin", "maximum", "minimum", "sort", "topk", "clamp", "flip", "roll",
    "repeat", "tril", "triu", "slice_backward", "select_backward", "lift_fresh", "fill", "zero",
    "max_pool2d_with_indices", "index_put", "index_copy", "scatter", "slice_scatter", "histc",
    "floor", "ceil", "round", "trunc", "sign", "sgn", "clamp_min", "clamp_max", "hardtanh",
)  # fmt: skip
# Ops that turn whole numbers into whole numbers, with at most one rounding at the end.
RING = MATMULS - {"addbmm"} | _listed(
    "add", "sub", "mul", "neg", "sum",
    "relu", "threshold_backward", "cat", "stack", "constant_pad_nd", "clone", "copy", "_to_copy",
    "_unsafe_view", "slice_backward", "select_backward",
)  # fmt: skip
