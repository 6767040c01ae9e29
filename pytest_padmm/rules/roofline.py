"""Predict whether Inductor considers a matmul compute bound on a GPU."""

from .gpus import Gpu
from .releases import Series
from .shapes import Problem

# From 2.15 torch knows this GPU by name: TFLOP/s for half types, TF32 and float32, and GB/s.
_DATASHEETS = {"NVIDIA B200": ((2250.0, 1125.0, 75.0), 7700.0)}
_OPS_PER_SM_AND_CYCLE = (2048, 1024, 128)
_HALF, _TF32, _FLOAT32 = range(3)  # indices into both tables


def intensity(problem: Problem) -> float:
    m, k, n = problem.shape
    return m * k * n / (m * k + n * k + m * n)


def least_intensity(gpu: Gpu, dtype: str, tf32: bool, torch: Series) -> float:
    """Return Inductor's threshold: half of the GPU's operations for each byte of bandwidth."""
    unit = _HALF
    if dtype == "float32":
        unit = _TF32 if tf32 else _FLOAT32
    tflops = gpu.sms * _OPS_PER_SM_AND_CYCLE[unit] * gpu.sm_mhz / 1e6
    bandwidth = gpu.peak_gb_per_s
    if torch < (2, 15):
        tflops /= 1000  # torch takes the clock's MHz for kHz, so hardly anything is memory bound
    elif gpu.name in _DATASHEETS:
        rates, bandwidth = _DATASHEETS[gpu.name]
        tflops = rates[unit]
    return 0.5 * 1000 * tflops / bandwidth


def is_long_bfloat16_before_hopper(problem: Problem, gpu: Gpu | None) -> bool:
    m, k, n = problem.shape
    old = gpu is not None and gpu.capability < (9, 0)
    return old and problem.dtype == "bfloat16" and k > max(m, n)


def is_compute_bound(problem: Problem, gpu: Gpu | None, tf32: bool, torch: Series) -> bool:
    """Apply Inductor's test. With no GPU to read rates from, every matmul passes it."""
    if gpu is None or is_long_bfloat16_before_hopper(problem, gpu):
        return True
    return intensity(problem) > least_intensity(gpu, problem.dtype, tf32, torch)
