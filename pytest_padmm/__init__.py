"""A pytest gate for the values, padding decisions and latency of compiled matmuls.

Every pytest run imports this package, so its public names load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .audit.auditing import audit_run as audit_run
    from .codecheck.code import Code as Code
    from .errors import AlignWarning as AlignWarning
    from .errors import CompileError as CompileError
    from .errors import PlanWarning as PlanWarning
    from .errors import ScriptError as ScriptError
    from .errors import TorchChangedError as TorchChangedError
    from .matmuls.records import Candidate as Candidate
    from .matmuls.records import Matmul as Matmul
    from .matmuls.records import PaddedBuffer as PaddedBuffer
    from .production.alignment.aligning import align as align
    from .production.plans.pinned import pinned as pinned
    from .rules.dense import matmul_violations as matmul_violations
    from .rules.grouped import grouped_mm_violations as grouped_mm_violations
    from .rules.scaled import fp8_linear_violations as fp8_linear_violations
    from .rules.scaled import scaled_mm_violations as scaled_mm_violations
    from .run.configs import assert_every_config as assert_every_config
    from .run.run import Run as Run
    from .tensors.factories import scaled_operands as scaled_operands
    from .tensors.factories import strided_tensor as strided_tensor
    from .tensors.fp8 import scaled_mm_reference as scaled_mm_reference
    from .tensors.guards import assert_guards_intact as assert_guards_intact
    from .tensors.swizzled import swizzle as swizzle
    from .tensors.swizzled import unswizzle as unswizzle
    from .values.matching import assert_matches as assert_matches

_HOMES = {
    "AlignWarning": ".errors",
    "Candidate": ".matmuls.records",
    "Code": ".codecheck.code",
    "CompileError": ".errors",
    "PaddedBuffer": ".matmuls.records",
    "PlanWarning": ".errors",
    "Matmul": ".matmuls.records",
    "Run": ".run.run",
    "ScriptError": ".errors",
    "TorchChangedError": ".errors",
    "align": ".production.alignment.aligning",
    "assert_every_config": ".run.configs",
    "assert_guards_intact": ".tensors.guards",
    "assert_matches": ".values.matching",
    "audit_run": ".audit.auditing",
    "fp8_linear_violations": ".rules.scaled",
    "grouped_mm_violations": ".rules.grouped",
    "matmul_violations": ".rules.dense",
    "pinned": ".production.plans.pinned",
    "scaled_mm_reference": ".tensors.fp8",
    "scaled_mm_violations": ".rules.scaled",
    "scaled_operands": ".tensors.factories",
    "strided_tensor": ".tensors.factories",
    "swizzle": ".tensors.swizzled",
    "unswizzle": ".tensors.swizzled",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
