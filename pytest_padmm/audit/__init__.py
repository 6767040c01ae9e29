"""Find where a step loses time, and the sizes and plans that recover it."""
