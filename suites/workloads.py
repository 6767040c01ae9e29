"""The functions and operands that the suites compile."""

import contextlib
from dataclasses import dataclass

import torch
from torch import bfloat16, float16, float32


@dataclass(frozen=True)
class Operand:
    """Arguments for `strided`."""

    size: tuple[int, ...]
    stride: tuple[int, ...] | None = None
    layout: str | None = None
    dynamic: tuple[int, ...] = ()


def tensors(strided, operands, dtype=float32, **options):
    return [
        strided(o.size, o.stride, layout=o.layout, dynamic=o.dynamic, dtype=dtype, **options)
        for o in operands
    ]


@dataclass(frozen=True)
class ModelProduct:
    """A product from a real model. `nn.Linear` stores its weight transposed."""

    name: str
    m: int
    k: int
    n: int
    dtype: torch.dtype
    b_layout: str

    @property
    def operands(self):
        return Operand((self.m, self.k)), Operand((self.k, self.n), layout=self.b_layout)


MODEL_PRODUCTS = [
    ModelProduct("bert_lm_head", 8192, 768, 30522, float16, "transposed"),
    ModelProduct("bert_lm_head_input_gradient", 8192, 30522, 768, float16, "contiguous"),
    ModelProduct("gpt2_lm_head", 8192, 768, 50257, bfloat16, "transposed"),
    ModelProduct("roberta_lm_head", 2048, 1024, 50265, bfloat16, "transposed"),
    ModelProduct("recommender_encoder", 256, 197951, 512, float16, "transposed"),
    ModelProduct("recommender_decoder", 256, 512, 197951, float16, "transposed"),
    ModelProduct("llama_added_token_64_rows", 64, 4096, 32001, bfloat16, "transposed"),
    ModelProduct("llama_added_token_512_rows", 512, 4096, 32001, bfloat16, "transposed"),
    ModelProduct("odd_square", 2046, 2046, 2046, float32, "contiguous"),
    ModelProduct("odd_everywhere", 1000, 1001, 1003, bfloat16, "contiguous"),
    ModelProduct("patch_embedding_14_pixels", 4096, 588, 1280, float16, "transposed"),
    ModelProduct("swiglu_down", 4096, 2730, 1024, bfloat16, "transposed"),
    ModelProduct("swiglu_up", 4096, 1024, 2730, bfloat16, "transposed"),
    ModelProduct("imagenet_21k_head", 1576, 768, 21843, float16, "transposed"),
    ModelProduct("very_long_k", 2, 15691904, 13, bfloat16, "contiguous"),
    ModelProduct("whisper_lm_head", 1500, 1280, 51866, float16, "transposed"),
]


@contextlib.contextmanager
def tf32():
    """Run float32 products on tensor cores, as models that care about speed do."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
