"""Check the values of every autotuning candidate, and not only of the one that wins."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .._torch import eager
from ..inductor import triton_autotuner
from ..inductor.capture.records import Matmul
from ..numerics import edge_arguments
from ..numerics.calls import Call
from ..numerics.matching import Expected, fail_on
from ..tensors import guards

if TYPE_CHECKING:
    from .run import Run


class _Trials:
    """The outcomes of trying one config after another."""

    def __init__(self) -> None:
        self.checked = 0
        self.faults: list[str] = []

    def attempt(self, name: str, check: Callable[[], None]) -> str | None:
        """What is wrong with a config, if anything. A device fault ends the trials."""
        try:
            check()
        except Exception as error:
            if triton_autotuner.does_not_fit(error):
                return None
            try:
                _wait_for_the_device()
            except RuntimeError:
                raise AssertionError(f"{name} caused a device fault: {error}") from error
            self.checked += 1
            return f"{error}" if isinstance(error, AssertionError) else f"it raised {error!r}"
        self.checked += 1
        return None

    def conclude(self, nothing: str) -> int:
        __tracebackhide__ = True
        if not self.checked:
            raise AssertionError(f"no candidate was checked: {nothing}")
        fail_on(self.faults, f"{len(self.faults)} of {self.checked} trials are wrong\n")
        return self.checked


def assert_every_config(
    fn: Callable[..., Any],
    reference_fn: Callable[..., Any],
    *args: Any,
    odd_sizes: bool = True,
    exact: bool | None = None,
) -> int:
    """Hold `fn(*args)` to the reference under each config of its `triton.autotune` kernels.

    Arguments and `torch.empty` results lie in poisoned memory. With `odd_sizes`, all is
    repeated on arguments cut to odd sizes. Returns the number of trials.
    """
    __tracebackhide__ = True
    trials = _Trials()
    for operands in edge_arguments.variants(reference_fn, args, odd_sizes):
        _try_configs(trials, fn, reference_fn, operands, exact)
    return trials.conclude("the function calls no triton.autotune kernel that fits the GPU")


def _try_configs(
    trials: _Trials,
    fn: Callable[..., Any],
    reference_fn: Callable[..., Any],
    args: tuple[Any, ...],
    exact: bool | None,
) -> None:
    """One kernel varies at a time, while the others keep a config that was right."""
    call = Call(reference_fn, args, {}, backward=False)
    expected = Expected(reference_fn, call)
    offered: dict[Any, list[Any]] = {}
    chosen: dict[Any, Any] = {}

    def pick(kernel: Any, configs: list[Any]) -> Any:
        known = offered.setdefault(kernel, [])
        known += (config for config in configs if not any(config is each for each in known))
        return next((config for config in configs if config is chosen.get(kernel)), configs[0])

    def check() -> None:
        with triton_autotuner.picking(pick), edge_arguments.guarded_allocations() as made:
            outcome = call.repeat(lambda: call.make(fn))
        damage = guards.take_damage([*made, *call.start.tensors.values()])
        fail_on(expected.faults(outcome, exact=exact) + damage)

    def faults_of(kernel: Any, trials: _Trials) -> list[str]:
        """It keeps a config that was right, if it has one."""
        found, right = [], None
        for config in offered[kernel]:
            chosen[kernel], before = config, trials.checked
            name = f"{triton_autotuner.name_of(kernel)} with {config}{edge_arguments.sizes(args)}"
            if fault := trials.attempt(name, check):
                found.append(f"{name}: {fault}")
            elif trials.checked > before:
                right = config
        chosen[kernel] = right
        return found

    try:
        check()  # this only finds the kernels, and each trial shows its own error
    except Exception:
        if not offered:
            raise
    faults: dict[Any, list[str]] = {}
    while kernel := next((each for each in offered if each not in faults), None):
        faults[kernel] = faults_of(kernel, trials)
    for kernel in faults:
        if chosen[kernel] is None and any(chosen.values()):  # another may have been at fault
            faults[kernel] = faults_of(kernel, _Trials())
        trials.faults += faults[kernel]


def check_run(
    run: "Run", reference: Callable[..., Any] | None, variants: Iterator[tuple[Any, ...]]
) -> int:
    """Each round forces every matmul's next candidate, in a compile of its own."""
    __tracebackhide__ = True
    trials = _Trials()
    for args in variants:
        with run.variant(args=args, candidate=0) as first:
            matmuls = first.matmuls
        tuned = [index for index, matmul in enumerate(matmuls) if _is_tuned(matmul)]
        check = functools.partial(_check_variant, run, reference, args)
        for turn in range(max((len(matmuls[index].candidates) for index in tuned), default=0)):
            forced = [index for index in tuned if turn < len(matmuls[index].candidates)]
            name = _names(matmuls, forced, turn) + edge_arguments.sizes(args)
            if fault := trials.attempt(name, functools.partial(check, matmuls, forced, turn)):
                alone = (
                    index
                    for index in (forced if len(forced) > 1 else ())
                    if _Trials().attempt(name, functools.partial(check, matmuls, [index], turn))
                )
                culprits = _names(matmuls, list(alone) or forced, turn)
                trials.faults.append(f"{culprits}{edge_arguments.sizes(args)}: {fault}")
    return trials.conclude("no matmul has a template; compile with max_autotune")


def _check_variant(
    run: "Run",
    reference: Callable[..., Any] | None,
    args: tuple[Any, ...],
    matmuls: Sequence[Matmul],
    forced: Sequence[int],
    turn: int,
) -> None:
    with run.variant(args=args, candidate=_turns(matmuls, forced, turn)) as other:
        other.assert_matches_eager(reference=reference)
    fail_on(guards.take_damage(eager.tensors(args)))


def _turns(matmuls: Sequence[Matmul], forced: Sequence[int], turn: int) -> dict[Any, int]:
    """The others take their first candidate, which is ATen where that is allowed."""
    phases = [matmul.phase for matmul in matmuls]
    return {
        (phase, phases[:index].count(phase)): turn if index in forced else 0
        for index, phase in enumerate(phases)
    }


def _is_tuned(matmul: Matmul) -> bool:
    return any(candidate.backend != "aten" for candidate in matmul.candidates)


def _names(matmuls: Sequence[Matmul], forced: Sequence[int], turn: int) -> str:
    return " and ".join(
        f"candidate {turn} of {p.op} {'x'.join(map(str, p.shape))} ({p.source}, {p.phase}), "
        f"{p.candidates[turn]}"
        for p in (matmuls[index] for index in forced)
    )


def _wait_for_the_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
