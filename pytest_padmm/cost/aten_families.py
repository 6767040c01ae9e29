"""The families of ATen's ops. The ops of a family are counted by one rule, and share their rates.

`calibrate/op_workloads.py` has a microbenchmark for each family. An op that is in none, and is not
pointwise, cannot be priced.
"""

import functools

_FAMILIES = {
    "elementwise": "copy to_copy clone masked_fill where floor_divide lift_fresh_copy complex "
    "polar hardswish hardswish_backward hardsigmoid_backward hardtanh_backward elu_backward "
    "leaky_relu_backward softplus_backward mish_backward glu glu_backward prelu_kernel "
    "prelu_kernel_backward log_sigmoid_forward log_sigmoid_backward mse_loss mse_loss_backward "
    "smooth_l1_loss smooth_l1_loss_backward huber_loss huber_loss_backward binary_cross_entropy "
    "binary_cross_entropy_backward native_dropout_backward masked_scale isin assert_async "
    "leaky_relu rsub hardshrink_backward softshrink_backward soft_margin_loss addr "
    "soft_margin_loss_backward batch_norm_backward_elemt thnn_fused_lstm_cell thnn_fused_gru_cell "
    "batch_norm_elemt thnn_fused_lstm_cell_backward_impl thnn_fused_gru_cell_backward "
    "amp_update_scale cuda_graph_inputs equal resize_as searchsorted bucketize linalg_cross",
    "fill": "fill zero zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full "
    "arange linspace logspace eye scalar_tensor tril_indices triu_indices hann_window "
    "hamming_window efficientzerotensor range fft_fftfreq fft_rfftfreq",
    "random": "rand randn randint rand_like randn_like randint_like normal uniform random "
    "bernoulli exponential log_normal cauchy geometric normal_functional inductor_seeds "
    "inductor_random inductor_randint",
    "dropout": "native_dropout",
    "cat": "cat stack chunk_cat split_with_sizes_copy",
    "pad": "constant_pad_nd slice_backward select_backward diagonal_backward slice_scatter "
    "select_scatter as_strided_scatter diag_embed block_diag pack_padded_sequence",
    "rearrange": "roll flip repeat tril triu pixel_shuffle pixel_unshuffle channel_shuffle "
    "repeat_interleave im2col col2im unfold_backward reflection_pad1d reflection_pad2d "
    "reflection_pad3d replication_pad1d replication_pad2d replication_pad3d "
    "reflection_pad1d_backward reflection_pad2d_backward replication_pad2d_backward "
    "replication_pad1d_backward rot90 max_unpool2d",
    "reduction": "sum column_sum mean nansum prod amax amin aminmax any all linalg_vector_norm "
    "norm count_nonzero vdot trace is_all_true is_any_true allclose dist",
    "indexed reduction": "max min argmax argmin var std var_mean std_mean batch_norm_stats "
    "batch_norm_backward_reduce",
    "logsumexp": "logsumexp binary_cross_entropy_with_logits weight_norm_interface "
    "weight_norm_interface_backward",
    "softmax": "softmax log_softmax masked_softmax",
    "safe softmax": "safe_softmax",
    "softmax backward": "softmax_backward_data log_softmax_backward_data",
    "layer norm": "native_layer_norm",
    "layer norm backward": "native_layer_norm_backward",
    "rms norm": "fused_rms_norm",
    "rms norm backward": "fused_rms_norm_backward",
    "group norm": "native_group_norm",
    "group norm backward": "native_group_norm_backward",
    "batch norm": "native_batch_norm cudnn_batch_norm native_batch_norm_legit "
    "native_batch_norm_legit_no_training batch_norm_with_update batch_norm_no_update",
    "batch norm backward": "native_batch_norm_backward cudnn_batch_norm_backward "
    "batch_norm_backward",
    "loss": "nll_loss_forward nll_loss2d_forward",
    "loss backward": "nll_loss_backward nll_loss2d_backward",
    "scan": "cumsum cumprod cummax cummin logcumsumexp",
    "sort": "sort argsort randperm mode",
    "top-k": "topk kthvalue median nanmedian",
    "sample": "multinomial",
    "unique": "unique unique2 unique_dim unique_consecutive",
    "nonzero": "nonzero nonzero_static masked_select masked_scatter masked_scatter_backward",
    "histogram": "histc bincount",
    "gather": "embedding index_select gather take",
    "index": "index unsafe_index unsafe_masked_index",
    "scatter": "scatter index_copy index_fill index_put index_put_impl unsafe_index_put put",
    "index add": "index_add",
    "atomic add": "scatter_add",
    "atomic reduce": "scatter_reduce index_reduce",
    "sorted add": "index_put_accumulate",
    "embedding backward": "embedding_dense_backward",
    "embedding bag": "embedding_bag embedding_bag_forward_only "
    "embedding_bag_per_sample_weights_backward",
    "embedding bag backward": "embedding_bag_backward embedding_bag_dense_backward",
    "max pool": "max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d "
    "adaptive_max_pool3d",
    "max pool backward": "max_pool2d_with_indices_backward max_pool3d_with_indices_backward "
    "adaptive_max_pool2d_backward adaptive_max_pool3d_backward",
    "average pool": "avg_pool2d avg_pool3d adaptive_avg_pool2d adaptive_avg_pool3d",
    "average pool backward": "avg_pool2d_backward avg_pool3d_backward "
    "adaptive_avg_pool2d_backward adaptive_avg_pool3d_backward",
    "nearest upsampling": "upsample_nearest1d upsample_nearest2d upsample_nearest3d "
    "upsample_nearest_exact1d upsample_nearest_exact2d upsample_nearest_exact3d",
    "nearest upsampling backward": "upsample_nearest1d_backward upsample_nearest2d_backward "
    "upsample_nearest3d_backward upsample_nearest_exact2d_backward",
    "interpolation": "upsample_linear1d upsample_bilinear2d upsample_bicubic2d grid_sampler_2d "
    "upsample_trilinear3d upsample_bilinear2d_aa upsample_bicubic2d_aa cudnn_grid_sampler "
    "grid_sampler_3d",
    "interpolation backward": "upsample_linear1d_backward upsample_bilinear2d_backward "
    "upsample_bicubic2d_backward grid_sampler_2d_backward upsample_trilinear3d_backward "
    "cudnn_grid_sampler_backward grid_sampler_3d_backward",
    "fft": "fft_r2c fft_c2r fft_c2c",
    "foreach norm": "foreach_norm foreach_max",
    "foreach": "amp_foreach_non_finite_check_and_unscale",
    "fused optimizer": "fused_adam fused_adamw fused_sgd fused_adagrad",
    "recurrent": "cudnn_rnn",
    "recurrent backward": "cudnn_rnn_backward",
}
FAMILIES = tuple(_FAMILIES)
_FAMILY_OF = {op: family for family, ops in _FAMILIES.items() for op in ops.split()}


@functools.cache
def family_of(op: str) -> str | None:
    """Return the family that lists an op. Most pointwise ops are known by torch's tag instead."""
    return _FAMILY_OF.get(op) or ("foreach" if op.startswith("foreach_") else None)
