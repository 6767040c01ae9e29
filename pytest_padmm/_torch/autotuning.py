"""The autotuners and timers of Inductor and of Triton."""

from .private import Private, members

_SELECT = "torch._inductor.select_algorithm:"
SELECT = Private(_SELECT + "AlgorithmSelectorCache.__call__")
TIME_CHOICES = Private(_SELECT + "AlgorithmSelectorCache.benchmark")
TIME_CHOICE = Private(_SELECT + "AlgorithmSelectorCache.benchmark_choice")
PRECOMPILE_CHOICES = Private(_SELECT + "AlgorithmSelectorCache.make_precompile_fn")
LOG_CHOICES = Private(_SELECT + "AlgorithmSelectorCache.log_results")
ATEN_CHOICE = Private(_SELECT + "ExternKernelCaller")
TEMPLATE_CHOICE = Private(_SELECT + "TritonTemplateCaller")
members(_SELECT + "TritonTemplateCaller.", "output_node", "get_make_kernel_render")

TIME_ON_GPU = Private("torch._inductor.runtime.benchmarking:benchmarker.benchmark_gpu")
_TUNER = "torch._inductor.runtime.triton_heuristics:CachingAutotuner."
TIME_LAUNCH_CONFIG = Private(_TUNER + "bench")
PARK_ON_HOST = Private(_TUNER + "copy_args_to_cpu_if_needed")
TUNE_ONE_SIZE = Private(
    "torch._inductor.runtime.coordinate_descent_tuner:CoordescTuner.autotune_single_field"
)
SLEEP = Private("torch.cuda:_sleep")

TRITON_DO_BENCH = Private("triton.testing:do_bench")
RUN_TRITON_AUTOTUNER = Private("triton.runtime.autotuner:Autotuner.run")
members("triton.runtime.autotuner:Autotuner.", "prune_configs")
# The errors on which Triton's autotuner goes on to the next config.
PASSED_OVER = {
    *members("triton.runtime.errors:", "OutOfResources", "PTXASError"),
    *members("triton.compiler.errors:", "CompileTimeAssertionFailure"),
}
