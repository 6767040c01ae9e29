"""The functions and operands that the suites compile."""

import contextlib
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import bfloat16, float16, float32

from pytest_padmm._torch.ops import SCALED_MM_FUNCTION
from pytest_padmm.rules import releases
from pytest_padmm.rules.shapes import Problem

SCALED_MM = SCALED_MM_FUNCTION.get()  # looked up here, where Dynamo does not trace it

TORCH = releases.series(torch.__version__)
FORCED = {"force_shape_pad": True}
TRITON_ONLY = {
    "max_autotune": True,
    "max_autotune_gemm_backends": "TRITON",
    "test_configs.max_mm_configs": 1,
}
OPS = {"mm": torch.mm, "addmm": torch.addmm, "bmm": torch.bmm}


@dataclass(frozen=True)
class Operand:
    """Arguments for `strided`."""

    size: tuple[int, ...]
    stride: tuple[int, ...] | None = None
    layout: str | None = None
    dynamic: tuple[int, ...] = ()


def operand_sizes(op, m, k, n, batch):
    """List the sizes of the arguments of one of `OPS`."""
    if op == "bmm":
        return [(batch, m, k), (batch, k, n)]
    if op == "addmm":
        return [(n,), (m, k), (k, n)]
    return [(m, k), (k, n)]


def tensors(strided, operands, dtype=float32, **options):
    return [
        strided(o.size, o.stride, layout=o.layout, dynamic=o.dynamic, dtype=dtype, **options)
        for o in operands
    ]


def placeholders(target, operands, dtype=float32, requires_grad=False):
    """Make unfilled operands, for matmuls that are compiled and not computed."""
    made = []
    for o in operands:
        tensor = torch.empty(o.size, dtype=dtype, device=target.device)
        if o.layout == "transposed":
            tensor = tensor.view(o.size[::-1]).t().detach()
        made.append(tensor.requires_grad_(requires_grad))
    return made


def check_values(run, strided, operands, dtype=float32):
    """Check random values for lost precision, and exact ones for a wrong or missing term."""
    run.assert_matches_eager()
    run.assert_matches_eager(args=tensors(strided, operands, dtype, values="exact"), exact=True)


@dataclass(frozen=True)
class Multiplication:
    """A matmul in a graph that holds many."""

    problem: Problem
    layouts: tuple[str | None, str | None] = (None, None)
    batch: int = 3

    @property
    def name(self):
        p = self.problem
        notes = [f"{side} {way}" for side, way in zip("AB", self.layouts, strict=True) if way]
        notes += [f"bias ({','.join(p.bias)})"] if p.bias is not None else []
        notes += [f"dynamic {','.join(p.dynamic)}"] if p.dynamic else []
        return " ".join([p.op, "x".join(map(str, p.shape)), p.dtype, *notes])

    def tensors(self, strided, **options):
        p = self.problem
        sizes = {"batch": self.batch, "1": 1, **dict(zip("mkn", p.shape, strict=True))}
        batch = ("batch",) if p.op == "bmm" else ()
        named = list(zip([(*batch, "m", "k"), (*batch, "k", "n")], self.layouts, strict=True))
        operands = [
            Operand(
                tuple(sizes[dim] for dim in dims),
                layout=layout,
                dynamic=tuple(i for i, dim in enumerate(dims) if dim in p.dynamic),
            )
            for dims, layout in ([] if p.bias is None else [(p.bias, None)]) + named
        ]
        return tensors(strided, operands, getattr(torch, p.dtype), **options)


def multiply_all(operands):
    """Return the results by their matmuls' names, so that a wrong value names its matmul."""
    return {name: OPS[name.split()[0]](*each) for name, each in operands.items()}


def operands_of(multiplications, strided, **options):
    return {each.name: each.tensors(strided, **options) for each in multiplications}


@dataclass(frozen=True)
class ModelMatmul:
    """A matmul from a real model. `nn.Linear` stores its weight transposed."""

    name: str
    m: int
    k: int
    n: int
    dtype: torch.dtype
    b_layout: str

    @property
    def operands(self):
        return Operand((self.m, self.k)), Operand((self.k, self.n), layout=self.b_layout)

    def twin(self, most_terms=20_000_000):
        """Shrink the matmul until a CPU can compute it. Keep its padding, and its odd dims long."""
        dims = [self.m, self.k, self.n]
        while math.prod(dims) > most_terms:
            longest = max(range(3), key=lambda i: (dims[i] > 16 and dims[i] % 8 == 0, dims[i]))
            dims[longest] -= dims[longest] // 16 * 8
        return ModelMatmul(self.name, *dims, self.dtype, self.b_layout)


MODEL_MATMULS = [
    ModelMatmul("bert_lm_head", 8192, 768, 30522, float16, "transposed"),
    ModelMatmul("bert_lm_head_input_gradient", 8192, 30522, 768, float16, "contiguous"),
    ModelMatmul("gpt2_lm_head", 8192, 768, 50257, bfloat16, "transposed"),
    ModelMatmul("roberta_lm_head", 2048, 1024, 50265, bfloat16, "transposed"),
    ModelMatmul("recommender_encoder", 256, 197951, 512, float16, "transposed"),
    ModelMatmul("recommender_decoder", 256, 512, 197951, float16, "transposed"),
    ModelMatmul("llama_added_token_64_rows", 64, 4096, 32001, bfloat16, "transposed"),
    ModelMatmul("llama_added_token_512_rows", 512, 4096, 32001, bfloat16, "transposed"),
    ModelMatmul("odd_square", 2046, 2046, 2046, float32, "contiguous"),
    ModelMatmul("odd_everywhere", 1000, 1001, 1003, bfloat16, "contiguous"),
    ModelMatmul("patch_embedding_14_pixels", 4096, 588, 1280, float16, "transposed"),
    ModelMatmul("swiglu_down", 4096, 2730, 1024, bfloat16, "transposed"),
    ModelMatmul("swiglu_up", 4096, 1024, 2730, bfloat16, "transposed"),
    ModelMatmul("imagenet_21k_head", 1576, 768, 21843, float16, "transposed"),
    ModelMatmul("very_long_k", 2, 15691904, 13, bfloat16, "contiguous"),
    ModelMatmul("whisper_lm_head", 1500, 1280, 51866, float16, "transposed"),
]


def scaled_matmul(a, b, scale_a, scale_b, bias=None):
    return SCALED_MM(a, b, scale_a, scale_b, bias, out_dtype=bfloat16)


def padded_fp8_matmul(a, b, scale_a, scale_b):
    """Multiply with K and N padded to 16, for scalar scales. B stays column-major."""
    k, n = b.shape
    a = F.pad(a, (0, -k % 16)) if k % 16 else a
    b = F.pad(b.t(), (0, -k % 16, 0, -n % 16)).t()
    return scaled_matmul(a, b, scale_a, scale_b)[:, :n]


@contextlib.contextmanager
def tf32(allowed=True):
    """Run float32 matmuls on tensor cores, as models that care about speed do."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
