"""Rewrites that make Inductor follow a plan."""
