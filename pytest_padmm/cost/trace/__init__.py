"""Count what one call does: its kernels, its memory, and where it waits for the host."""
