"""The hooks that `--padmm` registers: reports, xdist, updates and the summary."""
