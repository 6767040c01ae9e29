"""The fused ops that eager code gets on CUDA alone."""

from .private import Private, members

RMS_NORM = Private("torch:ops.aten._fused_rms_norm")
RECURRENT = Private("torch:ops.aten._cudnn_rnn")
Private("torch:ops.aten._cudnn_rnn_backward")
RMS_NORM_BACKWARD = Private("torch:ops.aten._fused_rms_norm_backward")
BELOW_AUTOGRAD = Private("torch._C:_AutoDispatchBelowAutograd")
RECURRENT_BACKWARD_NAME = "aten::_cudnn_rnn_backward"
INT8_WEIGHT_MM = Private("torch:_weight_int8pack_mm")
INT4_WEIGHT_MM = Private("torch:_weight_int4pack_mm")
SAFE_SOFTMAX = Private("torch:_safe_softmax")
FOREACH = members(
    "torch:",
    *("_foreach_mul_", "_foreach_add_", "_foreach_sqrt", "_foreach_addcdiv_", "_foreach_norm"),
    *("_fused_adamw_", "_fused_sgd_"),
)
