"""Make tensors with chosen strides and seeded values, inside poisoned memory."""
