"""Test classes that hold an implementation to a contract."""

from .swizzle import SwizzleConformance

__all__ = ["SwizzleConformance"]
