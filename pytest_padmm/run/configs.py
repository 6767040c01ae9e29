"""Check the values of a hand-written Triton kernel under each of its autotuning configs."""

from collections.abc import Callable
from typing import Any

from ..compile import triton_autotuner
from ..tensors import guards
from ..values import edge_arguments
from ..values.calls import Call
from ..values.matching import Expected, fail_on
from .attempts import Attempts


def assert_every_config(
    fn: Callable[..., Any],
    reference_fn: Callable[..., Any],
    *args: Any,
    odd_sizes: bool = True,
    exact: bool | None = None,
) -> int:
    """Check `fn(*args)` against the reference under each config of its `triton.autotune` kernels.

    Arguments and `torch.empty` results are placed in poisoned memory. With `odd_sizes`, the check
    is repeated on arguments cut to odd sizes. Return the number of trials.
    """
    __tracebackhide__ = True
    attempts = Attempts()
    for operands in edge_arguments.variants(reference_fn, args, odd_sizes):
        _try_configs(attempts, fn, reference_fn, operands, exact)
    return attempts.conclude("the function calls no triton.autotune kernel that fits the GPU")


def _try_configs(
    attempts: Attempts,
    fn: Callable[..., Any],
    reference_fn: Callable[..., Any],
    args: tuple[Any, ...],
    exact: bool | None,
) -> None:
    """Vary one kernel's config at a time, while the others keep a config that passed."""
    call = Call(reference_fn, args, {}, backward=False)
    expected = Expected(reference_fn, call, is_reference=True)
    offered: dict[Any, list[Any]] = {}
    chosen: dict[Any, Any] = {}

    def pick(kernel: Any, configs: list[Any]) -> Any:
        known = offered.setdefault(kernel, [])
        known += (config for config in configs if not any(config is each for each in known))
        return next((config for config in configs if config is chosen.get(kernel)), configs[0])

    def check() -> None:
        with triton_autotuner.picking(pick), edge_arguments.guarded_allocations() as made:
            outcome = call.repeat(lambda: call.make(fn))
        damage = guards.collect_damage([*made, *call.start.tensors.values()])
        fail_on([*expected.faults(outcome, exact=exact).values(), *damage])

    def faults_of(kernel: Any, attempts: Attempts) -> list[str]:
        """Try each of the kernel's configs, and leave it on one that passed, if any did."""
        found, passing = [], None
        for config in offered[kernel]:
            chosen[kernel], before = config, attempts.checked
            name = f"{triton_autotuner.name_of(kernel)} with {config}{edge_arguments.sizes(args)}"
            if fault := attempts.attempt(name, check):
                found.append(f"{name}: {fault}")
            elif attempts.checked > before:
                passing = config
        chosen[kernel] = passing
        return found

    try:
        check()  # this only finds the kernels, and each trial shows its own error
    except Exception:
        if not offered:
            raise
    faults: dict[Any, list[str]] = {}
    while kernel := next((each for each in offered if each not in faults), None):
        faults[kernel] = faults_of(kernel, attempts)
    for kernel in faults:
        if chosen[kernel] is None and any(chosen.values()):  # another may have been at fault
            faults[kernel] = faults_of(kernel, Attempts())
        attempts.faults += faults[kernel]
