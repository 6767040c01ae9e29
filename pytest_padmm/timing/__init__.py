"""Latency from the kernel times that the device reports."""
