"""The places where Inductor decides on CUDA graphs, and where it says why it skips one."""

import sys
import traceback

from .private import Private, members

ENABLED = Private("torch._inductor.config:triton.cudagraphs")
WRAP_IN_CUDA_GRAPH = Private("torch._inductor.compile_fx:cudagraphify")
CAPTURE_FOR_BACKEND = Private("torch._inductor.cudagraph_trees:cudagraphify_impl")
PARTITION = Private("torch._inductor.scheduler:Scheduler.graph_partition")
CHECK_FOR_MUTATION = Private("torch._inductor.cudagraph_utils:check_for_mutation")
LOG_SKIP = Private("torch._inductor.cudagraph_utils:log_cudagraph_skip_and_bump_counter")
SKIP_WARNING = Private("torch._inductor.cudagraph_utils:cudagraphs_log.warning")
START_BACKWARD = Private("torch._inductor.output_code:maybe_handle_backward_generation")
# This is reached through an instance.
members("torch._inductor.scheduler:Scheduler.", "should_partition")

# Inductor and Triton capture CUDA graphs of their own.
CAPTURING_PACKAGES = ("torch._inductor.", "triton.")


def is_compiler_capturing() -> bool:
    """Return whether the capture that begins is Inductor's or Triton's, and not the program's."""
    callers = (each.f_globals.get("__name__") for each, _ in traceback.walk_stack(sys._getframe(1)))
    return any(str(name).startswith(CAPTURING_PACKAGES) for name in callers)
