"""Have aligned layers pad calls that are too small to gain, so that tiny models test the forms."""

import contextlib
import math
from unittest import mock

import torch

from pytest_padmm.production.alignment import linear_forms


@contextlib.contextmanager
def forced_padding():
    """Float32 is padded only under TF32, which does not change what a CPU computes."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        with mock.patch.object(linear_forms, "_gain_us", return_value=math.inf):
            yield
    finally:
        matmul.fp32_precision = before
