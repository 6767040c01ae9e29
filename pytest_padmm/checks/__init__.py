"""Assertions on values and on generated code."""
