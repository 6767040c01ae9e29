"""The memory that a library's kernel borrows while it runs."""

from .counts import CountedKernel


def scratch_bytes(kernel: CountedKernel) -> int:
    if kernel.kind == "attention" and kernel.op.endswith("backward"):
        batch, heads, queries, _, size = kernel.shape
        return 4 * batch * heads * queries * size  # the queries' gradient is summed in float32
    return 0
