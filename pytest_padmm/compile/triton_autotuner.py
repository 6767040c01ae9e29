"""Make hand-written `triton.autotune` kernels run a chosen config."""

from collections.abc import Callable
from typing import Any

from .._torch import autotuning, private

# Given a kernel and the configs that it would try for a call, the one to run.
Pick = Callable[[Any, list[Any]], Any]


def picking(pick: Pick) -> private.Patch:
    """Run the config that `pick` chooses, with no timing and no change to the kernel's cache.

    Triton's autotuner is patched to see one config, with which it runs the kernel at once. If
    Triton goes around `run`, no kernel is found, and a check of no config fails.
    """

    def run(real: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        kernel.nargs = dict(zip(kernel.arg_names, args, strict=False))
        every, kernel.configs = kernel.configs, [pick(kernel, list(kernel.prune_configs(kwargs)))]
        try:
            return real(kernel, *args, **kwargs)
        finally:
            kernel.configs = every

    return autotuning.RUN_TRITON_AUTOTUNER.wrap(run)


def name_of(kernel: Any) -> str:
    return str(kernel.base_fn.__name__)


def does_not_fit(error: BaseException) -> bool:
    """Return whether autotuning would skip a config: the GPU, the kernel or ptxas refuses it."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return bool(kinds & autotuning.PASSED_OVER) or "out of resource" in str(error).lower()
