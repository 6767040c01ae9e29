"""Check the values of every autotuning candidate, and not only of the one that wins."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._torch import eager
from ..matmuls.records import Matmul
from ..tensors import guards
from ..values import edge_arguments
from ..values.matching import fail_on
from .attempts import Attempts
from .variants import R, variant


def check_run(
    run: R, check_values: Callable[[R], None], arguments: Iterator[tuple[Any, ...]]
) -> int:
    """Force every matmul's first candidate, then its second, and so on, in a compile each."""
    __tracebackhide__ = True
    attempts = Attempts()
    for args in arguments:
        _try_candidates(attempts, run, check_values, args)
    return attempts.conclude("no matmul has a template; compile with max_autotune")


def _try_candidates(
    attempts: Attempts, run: R, check_values: Callable[[R], None], args: tuple[Any, ...]
) -> None:
    __tracebackhide__ = True
    with variant(run, args=args, candidate=0) as first:
        matmuls = first.matmuls
    tuned = [index for index, matmul in enumerate(matmuls) if _is_tuned(matmul)]

    def describe(forced: Sequence[int], turn: int) -> str:
        names = (_describe(matmuls[index], turn) for index in forced)
        return " and ".join(names) + edge_arguments.sizes(args)

    def fault_of(forced: Sequence[int], turn: int, attempts: Attempts) -> str | None:
        def check() -> None:
            with variant(run, args=args, candidate=_choices(matmuls, forced, turn)) as other:
                check_values(other)
            fail_on(guards.collect_damage(eager.tensors(args)))

        return attempts.attempt(describe(forced, turn), check)

    for turn in range(max((len(matmuls[index].candidates) for index in tuned), default=0)):
        forced = [index for index in tuned if turn < len(matmuls[index].candidates)]
        if fault := fault_of(forced, turn, attempts):
            if len(forced) > 1:  # blame those that fail alone, if any do
                forced = [i for i in forced if fault_of([i], turn, Attempts())] or forced
            attempts.faults.append(f"{describe(forced, turn)}: {fault}")


def _choices(matmuls: Sequence[Matmul], forced: Sequence[int], turn: int) -> dict[Any, int]:
    """Choose candidate `turn` for the forced matmuls, and the first (ATen if allowed) elsewhere."""
    phases = [matmul.phase for matmul in matmuls]
    return {
        (phase, phases[:index].count(phase)): turn if index in forced else 0
        for index, phase in enumerate(phases)
    }


def _is_tuned(matmul: Matmul) -> bool:
    return any(candidate.backend != "aten" for candidate in matmul.candidates)


def _describe(matmul: Matmul, turn: int) -> str:
    return (
        f"candidate {turn} of {matmul.op} {'x'.join(map(str, matmul.shape))} "
        f"({matmul.source}, {matmul.phase}), {matmul.candidates[turn]}"
    )
