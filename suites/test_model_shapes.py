"""Products from real models under Inductor's defaults: decisions, latency and values."""

import pytest
import torch

from .workloads import MODEL_PRODUCTS, tensors, tf32


@pytest.mark.padmm(memory_gb=24)
@pytest.mark.parametrize("product", MODEL_PRODUCTS, ids=lambda product: product.name)
def test_model_product(product, strided, inductor, padding_baseline, gpu_benchmark):
    with tf32():
        run = inductor(torch.mm, *tensors(strided, product.operands, product.dtype))
        assert [each.shape for each in run.products] == [(product.m, product.k, product.n)]
        padding_baseline.check(run)
        gpu_benchmark(run)

        run.assert_matches_eager()
        whole = tensors(strided, product.operands, product.dtype, values="exact")
        run.assert_matches_eager(args=whole, exact=True)
