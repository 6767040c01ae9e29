"""A pytest gate for the values, padding decisions and latency of compiled matrix products.

Every pytest run imports this package, so its public names load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checks.code import Code as Code
    from .errors import CompileError as CompileError
    from .errors import TorchChangedError as TorchChangedError
    from .factory import strided_tensor as strided_tensor
    from .inductor.records import PaddedBuffer as PaddedBuffer
    from .inductor.records import Product as Product
    from .reference.matching import assert_matches as assert_matches
    from .run import Run as Run
    from .tensors.guards import assert_guards_intact as assert_guards_intact

_HOMES = {
    "Code": ".checks.code",
    "CompileError": ".errors",
    "PaddedBuffer": ".inductor.records",
    "Product": ".inductor.records",
    "Run": ".run",
    "TorchChangedError": ".errors",
    "assert_guards_intact": ".tensors.guards",
    "assert_matches": ".reference.matching",
    "strided_tensor": ".factory",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
