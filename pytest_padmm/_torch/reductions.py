"""Where Inductor splits a reduction, and where it writes its kernel."""

from .private import Private, members

GENERATE = Private("torch._inductor.codegen.triton:TritonKernel.codegen_kernel")
COUNT_SPLITS = Private("torch._inductor.ir:Reduction.num_splits")
ALONG_ROWS = Private("torch._inductor.runtime.hints:ReductionHint.INNER")
TUNED = {"coordinate_descent_tuning": True}
members("torch._inductor.config:", *TUNED)
