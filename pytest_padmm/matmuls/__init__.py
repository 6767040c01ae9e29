"""Find and describe the matmuls of an ATen graph."""
