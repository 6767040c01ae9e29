"""Assertions on generated code and PTX."""
