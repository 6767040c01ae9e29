"""Marks that say where the suites' tests run, and which are expected to fail."""

import pytest
import torch

from pytest_padmm._torch import eager
from pytest_padmm.rules.gpus import GPUS

FEWEST_SMS = 68
ON_A_GPU = pytest.mark.padmm(targets=["cuda", *GPUS])
ON_HARDWARE = pytest.mark.padmm(targets=["cuda", "cpu"])
NIGHTLY = pytest.mark.padmm(nightly=True)
WITH_BFLOAT16 = pytest.mark.padmm(capability=(8, 0))
WITH_FP8 = pytest.mark.padmm(capability=(8, 9))


def each_workload(cases):
    """Parametrize over cases, marking each with its memory need and whether it is nightly."""

    def marked(case):
        mark = pytest.mark.padmm(memory_gb=case.memory_gb, nightly=case.nightly)
        return pytest.param(case, id=case.name, marks=mark)

    return pytest.mark.parametrize("case", list(map(marked, cases)))


def known_fault(request, report, present, strict=True):
    """Expect the rest of the test to fail. `report` is a PyTorch issue's number, or a text."""
    if present:
        link = f"https://github.com/pytorch/pytorch/issues/{report}"
        reason = link if isinstance(report, int) else report
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=strict))


def beyond(target, config, arguments):
    """Return the reason why the target's GPU cannot compile this as expected, or None."""
    dtypes = {tensor.dtype for tensor in eager.tensors(arguments)}
    if torch.is_autocast_enabled(target.device.type):
        dtypes.add(torch.get_autocast_dtype(target.device.type))
    if torch.bfloat16 in dtypes and (target.capability or (8, 0)) < (8, 0):
        return "needs bfloat16, from compute capability 8.0"
    tunes = config.get("max_autotune") or config.get("max_autotune_gemm")
    if tunes and (target.sms or FEWEST_SMS) < FEWEST_SMS:
        return f"needs {FEWEST_SMS} SMs, below which Inductor has no matmul templates"
    return None
