"""Check the values of every autotuning candidate, and not only of the one that wins."""

import functools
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
    """Each round forces every matmul's next candidate, in a compile of its own."""
    __tracebackhide__ = True
    attempts = Attempts()
    for args in arguments:
        with variant(run, args=args, candidate=0) as first:
            matmuls = first.matmuls
        tuned = [index for index, matmul in enumerate(matmuls) if _is_tuned(matmul)]
        check = functools.partial(_check_variant, run, check_values, args)
        for turn in range(max((len(matmuls[index].candidates) for index in tuned), default=0)):
            forced = [index for index in tuned if turn < len(matmuls[index].candidates)]
            name = _names(matmuls, forced, turn) + edge_arguments.sizes(args)
            if fault := attempts.attempt(name, functools.partial(check, matmuls, forced, turn)):
                alone = (
                    index
                    for index in (forced if len(forced) > 1 else ())
                    if Attempts().attempt(name, functools.partial(check, matmuls, [index], turn))
                )
                culprits = _names(matmuls, list(alone) or forced, turn)
                attempts.faults.append(f"{culprits}{edge_arguments.sizes(args)}: {fault}")
    return attempts.conclude("no matmul has a template; compile with max_autotune")


def _check_variant(
    run: R,
    check_values: Callable[[R], None],
    args: tuple[Any, ...],
    matmuls: Sequence[Matmul],
    forced: Sequence[int],
    turn: int,
) -> None:
    with variant(run, args=args, candidate=_turns(matmuls, forced, turn)) as other:
        check_values(other)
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
