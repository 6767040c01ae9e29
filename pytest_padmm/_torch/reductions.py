"""The functions with which Inductor splits a reduction and writes its kernel."""

from .private import Private, members

GENERATE = Private("torch._inductor.codegen.triton:TritonKernel.codegen_kernel")
COUNT_SPLITS = Private("torch._inductor.ir:Reduction.num_splits")
ALONG_ROWS = Private("torch._inductor.runtime.hints:ReductionHint.INNER")
TUNED = {"coordinate_descent_tuning": True}
members("torch._inductor.config:", *TUNED)
