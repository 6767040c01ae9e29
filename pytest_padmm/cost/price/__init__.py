"""Estimate times from counts and a GPU's rates. Nothing here imports torch."""
