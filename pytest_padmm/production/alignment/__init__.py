"""`align`, which pads the matmuls of misaligned linear layers."""
