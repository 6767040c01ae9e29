"""Latency workloads. Each has twins: other ways to do the same work, to compare it with."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import bfloat16, float16, float32

from pytest_padmm import swizzle

from .workloads import Operand, padded_fp8_matmul, scaled_matmul, tensors


@dataclass(frozen=True)
class Workload:
    name: str
    fn: Callable
    operands: tuple[Operand, ...] | Callable  # or a function of `strided` that makes them
    dtype: torch.dtype
    compiled: bool = True
    backward: bool = False

    def build(self, strided, inductor):
        """Return a function of no arguments: a `Run`, if the workload is compiled."""
        if callable(self.operands):
            args = self.operands(strided)
        else:
            args = tensors(strided, self.operands, self.dtype, requires_grad=self.backward)
        if self.compiled:
            return inductor(self.fn, *args, backward=self.backward)
        return functools.partial(self.fn, *args)

    def eager(self, name, **changes):
        return replace(self, name=name, compiled=False, **changes)


@dataclass(frozen=True)
class Family:
    name: str
    subject: Workload
    twins: tuple[Workload, ...]
    memory_gb: float = 4
    nightly: bool = False


def matrices(m, k, n):
    return Operand((m, k)), Operand((k, n))


def padded_mm(a, b):
    """Pad each dim with zeros to a multiple of 8, as a user would by hand."""
    (m, k), n = a.shape, b.shape[1]
    a = F.pad(a, (0, -k % 8, 0, -m % 8)) if m % 8 or k % 8 else a
    b = F.pad(b, (0, -n % 8, 0, -k % 8)) if k % 8 or n % 8 else b
    return (a @ b)[:m, :n]


def matmul(name, shape, dtype, **more_twins):
    subject = Workload("compiled", torch.mm, matrices(*shape), dtype)
    aligned = [size + -size % 64 for size in shape]
    twins = [
        subject.eager("eager"),
        subject.eager("padded_by_hand", fn=padded_mm),
        subject.eager("size_30528", operands=matrices(*aligned)),
        *(subject.eager(twin, operands=operands) for twin, operands in more_twins.items()),
    ]
    return Family(name, subject, tuple(twins), memory_gb=8)


def pad_six_columns(x):
    return F.pad(x, (0, 6))


def softmax_loss(x, *parameters):
    logits = F.linear(x / 32, *parameters).float()
    return F.cross_entropy(logits, torch.arange(len(x), device=x.device))


def linear_and_softmax(bias, backward):
    def workload(vocabulary):
        operands = (Operand((8192, 768)), Operand((vocabulary, 768)))
        if bias:
            operands += (Operand((vocabulary,)),)
        return Workload(f"size_{vocabulary}", softmax_loss, operands, float16, backward=backward)

    name = "softmax" + ("_bias" if bias else "") + ("_backward" if backward else "")
    return Family(name, workload(30523), (workload(30528),), nightly=bias != backward)


def convolution(layout):
    operands = (Operand((1, 128, 640, 959), layout=layout), Operand((64, 128, 3, 3)))
    return Workload(layout, F.conv2d, operands, float32, compiled=False)


def linear_operands(m, k, n):
    return Operand((m, k)), Operand((k, n), layout="transposed")


def fp8_against_bfloat16(name, shape, scaling="scalar", nightly=False):
    def operands(strided):
        a, b, *scales = strided.scaled([size + -size % 16 for size in shape], scaling=scaling)
        if not any(size % 16 for size in shape):
            return a, b, *scales
        return *tensors(strided, linear_operands(*shape), a.dtype), *scales

    fn = padded_fp8_matmul if any(size % 16 for size in shape) else scaled_matmul
    twin = Workload("bfloat16", torch.mm, linear_operands(*shape), bfloat16)
    return Family(
        name, Workload("fp8", fn, operands, torch.float8_e4m3fn), (twin,), nightly=nightly
    )


def swizzled_matmul(a, packed):
    from .swizzle_kernel import swizzle_mm

    return swizzle_mm(a, packed, False, True)


def swizzled_head():
    def operands(strided):
        a, b = tensors(strided, plain.operands, bfloat16)
        return a, swizzle(b.t()).t()

    plain = Workload("padded", torch.mm, linear_operands(8192, 768, 50257), bfloat16)
    subject = plain.eager("swizzled", fn=swizzled_matmul, operands=operands)
    return Family("swizzled_head", subject, (plain.eager("eager"), plain))


PADDING = Workload("compiled", pad_six_columns, (Operand((8192, 30522)),), float16)
WIDE_ROWS = (Operand((8192, 30522), (30528, 1)), Operand((30522, 768)))
FAMILIES = [
    matmul("odd_n", (8192, 768, 30523), float32),
    matmul("odd_m", (30523, 8192, 768), float32),
    matmul("odd_k", (8192, 30522, 768), float16, row_stride_30528=WIDE_ROWS),
    Family("pad", PADDING, (PADDING.eager("eager"),)),
    Family("convolution", convolution("padded"), (convolution("contiguous"),)),
    *(linear_and_softmax(bias, backward) for bias in (False, True) for backward in (False, True)),
]
FP8_FAMILIES = [
    fp8_against_bfloat16("scalar_scales", (4096, 4096, 4096)),
    fp8_against_bfloat16("rowwise_scales", (4096, 4096, 4096), "rowwise", nightly=True),
    fp8_against_bfloat16("padded_k", (8192, 30522, 768), nightly=True),
    fp8_against_bfloat16("padded_n", (8192, 768, 50257)),
]
SWIZZLED_HEAD = swizzled_head()
