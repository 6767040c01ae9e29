"""A pytest gate for the values, padding decisions and latency of compiled matrix products.

Every pytest run imports this package, so its public names load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .audit.auditing import audit_run as audit_run
    from .audit.backend import pinned as pinned
    from .candidates import assert_every_config as assert_every_config
    from .checks.code import Code as Code
    from .errors import CompileError as CompileError
    from .errors import PlanWarning as PlanWarning
    from .errors import TorchChangedError as TorchChangedError
    from .factory import scaled_operands as scaled_operands
    from .factory import strided_tensor as strided_tensor
    from .inductor.records import Candidate as Candidate
    from .inductor.records import PaddedBuffer as PaddedBuffer
    from .inductor.records import Product as Product
    from .reference.matching import assert_matches as assert_matches
    from .rules.scaled import fp8_linear_violations as fp8_linear_violations
    from .rules.scaled import scaled_mm_violations as scaled_mm_violations
    from .run import Run as Run
    from .tensors.fp8 import scaled_mm_reference as scaled_mm_reference
    from .tensors.guards import assert_guards_intact as assert_guards_intact
    from .tensors.swizzled import swizzle as swizzle
    from .tensors.swizzled import unswizzle as unswizzle

_HOMES = {
    "Candidate": ".inductor.records",
    "Code": ".checks.code",
    "CompileError": ".errors",
    "PaddedBuffer": ".inductor.records",
    "PlanWarning": ".errors",
    "Product": ".inductor.records",
    "Run": ".run",
    "TorchChangedError": ".errors",
    "assert_every_config": ".candidates",
    "assert_guards_intact": ".tensors.guards",
    "assert_matches": ".reference.matching",
    "audit_run": ".audit.auditing",
    "fp8_linear_violations": ".rules.scaled",
    "pinned": ".audit.backend",
    "scaled_mm_reference": ".tensors.fp8",
    "scaled_mm_violations": ".rules.scaled",
    "scaled_operands": ".factory",
    "strided_tensor": ".factory",
    "swizzle": ".tensors.swizzled",
    "unswizzle": ".tensors.swizzled",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
