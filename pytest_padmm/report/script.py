"""Write a script that reproduces one matmul with torch alone, for a bug report."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..gate.schema.baselines import Entry
from ..gate.schema.results import TestResult

if TYPE_CHECKING:
    from ..matmuls.records import Matmul

_SCRIPT = """\
# Run with TORCH_LOGS=output_code to see the generated code, and any padding in it.
import torch
from torch.utils.benchmark import Timer

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
torch.set_float32_matmul_precision({precision!r})


def operand(size, stride):
    length = 1 + sum(max(n - 1, 0) * step for n, step in zip(size, stride))
    return torch.randn(length, dtype={dtype}, device=device).as_strided(size, stride)


def matmul(*operands):
    return torch.{op}(*operands)


operands = [{operands}]
compiled = torch.compile(matmul, options={options!r})
exact = matmul(*(each.double() for each in operands))
print("torch", torch.__version__, "on", device)
for name, fn in [("eager", matmul), ("compiled", compiled)]:
    result = fn(*operands)
    error = (result - exact).norm() / exact.norm()
    time = Timer("fn(*operands)", globals=globals()).timeit(5).mean
    print(f"{{name}}: strides {{result.stride()}}, error {{error:.2g}}, {{time * 1e6:.0f}} us")
"""
_LITERALS = (bool, int, float, str, dict, type(None))


def is_about_matmul(result: TestResult | None) -> bool:
    """Return False if only costs failed a test, and its matmuls are what they were."""
    failed = [each for each in result.findings if each.is_regression] if result else []
    if not (result and failed) or any(each.kind != "cost" for each in failed):
        return True
    references = (result.base if each.against_base else result.stored for each in failed)
    return any(_matmuls(each) != _matmuls(result.observed) for each in references)


def _matmuls(entry: Entry) -> set[tuple[object, ...]]:
    kernels = (kernel for cost in entry.cost.values() for kernel in cost.counts.kernels)
    return {(k.shape, k.dtype, k.layout, k.alignment) for k in kernels if k.kind == "matmul"}


def reproduction_script(matmul: "Matmul", config: Mapping[str, Any], precision: str) -> str | None:
    """Return the script, or None if a plan pads the matmul or it is not a plain float one."""
    plain = matmul.can_be_padded and matmul.dtype.is_floating_point
    if matmul.pinned or not plain:
        return None
    return _SCRIPT.format(
        precision=precision,
        dtype=matmul.traced_dtype,
        op=matmul.op,
        operands=", ".join(f"operand({size}, {stride})" for size, stride in matmul.operands),
        options={key: value for key, value in config.items() if isinstance(value, _LITERALS)},
    )
