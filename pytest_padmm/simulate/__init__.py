"""Simulate a GPU on a machine that has none, for Inductor and for the user's code."""
