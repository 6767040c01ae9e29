"""Test classes that check an implementation against a contract."""

from .swizzle import SwizzleConformance

__all__ = ["SwizzleConformance"]
