"""Tensors with chosen strides, seeded values and poisoned surroundings."""
