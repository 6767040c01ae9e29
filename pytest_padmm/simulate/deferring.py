"""Give deferred values to the results of an op that ran on meta tensors."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._torch import eager, simulating
from . import guesses
from .deferred import Deferred, Storage, View
from .guesses import Substitute
from .memory import Memory

# A result is unknown if it has more elements, or needs a longer chain of ops or more work in all.
MOST_DEFERRED_ELEMENTS, _MOST_DEPTH, _MOST_WORK = 1 << 26, 100, 1 << 30
# Real values are copied, since the program may change them before the op runs.
_MOST_COPIED_BYTES = 1 << 24
_SLOW_OR_RANDOM = re.compile("mm$|mm_|conv(?!ert)|attention|linalg|rnn|lstm|fft|rand|seed|empty")
_IGNORES_VALUES = re.compile("(zeros|ones|full)_like|new_(zeros|ones|full)")
_OVERWRITES = ("fill", "zero", "copy")
_MASKS_OUT = ("where", "masked_fill", "scatter")
_RunOnCpu = Callable[[Any, Any, dict[str, Any]], Any]


@dataclass
class _Argument:
    """A tensor's values as they were when the op ran."""

    make: Callable[[], torch.Tensor]
    guesses: frozenset[str] = frozenset()
    depth: int = 0
    work: int = 0


class Deferral:
    """An op that has run on meta tensors, and may have to run on the CPU too."""

    def __init__(self, memory: Memory, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self._memory, self._op, self._args, self._kwargs = memory, op, args, kwargs
        self._name = eager.op_name(op)
        self._tensors = {id(each): each for each in eager.tensors((args, kwargs))}
        self._written = eager.written(op, args, kwargs)

    def defer(self, result: Any, run_on_cpu: _RunOnCpu) -> None:
        """Defer the values of the results and of the written arguments, or mark them unknown."""
        results = list(eager.tensors(result))
        found: list[tuple[torch.Tensor, Deferred]] = []
        is_dense = all(t.layout == torch.strided for t in (*self._tensors.values(), *results))
        if is_dense and self._op.namespace in ("aten", "prims"):
            found = self._guessed(results) or self._following(results, run_on_cpu)
            if self._name in _MASKS_OUT and self._has_even_argument():
                self._count_masked_choice(results[0])
        for tensor in self._written:
            self._memory.lose(tensor)
        for tensor, deferred in found:
            self._memory.defer(tensor, deferred)

    def _is_unknown(self, tensor: torch.Tensor) -> bool:
        return not self._memory.has_values(tensor)

    def _has_even_argument(self) -> bool:
        deferred = filter(None, map(self._memory.deferred, self._tensors.values()))
        return any(guesses.EVEN in each.guesses for each in deferred)

    def _count_masked_choice(self, scores: torch.Tensor) -> None:
        """Follow a top-k that is made of several argmaxes, each with the ones before masked out."""
        counts = self._memory.masked_choices
        earlier = max(counts.get(each.untyped_storage(), 0) for each in self._tensors.values())
        counts[scores.untyped_storage()] = earlier + 1

    def _guessed(self, results: list[torch.Tensor]) -> list[tuple[torch.Tensor, Deferred]]:
        """Guess a result outright: the indices of a choice, or a check for NaNs and infinities."""
        if not (results and self._tensors) or self._written:
            return []
        result, first = results[-1], next(iter(self._tensors.values()))
        if guesses.chooses(self._op) and (self._is_unknown(first) or self._name == "multinomial"):
            given = simulating.named(self._op, self._args, self._kwargs)
            masked = self._memory.masked_choices.get(first.untyped_storage(), 0)
            substitute = guesses.even_indices(self._name, given, result, masked)
            return (
                [(result, outright(result, substitute))]
                if result.numel() <= MOST_DEFERRED_ELEMENTS
                else []
            )
        if result.dtype != torch.bool:
            return []
        answer = guesses.finite_answer(self._name, self._args) if self._is_unknown(first) else None
        if answer is None and (answer := self._uniform_answer()) is None:
            return []
        return [(result, outright(result, guesses.filled(result, answer, guesses.FINITE), answer))]

    def _uniform_answer(self) -> bool | None:
        """Combine checks for finite values at no cost, however large their tensors are."""
        deferred = map(self._memory.deferred, self._tensors.values())
        answers = [each.uniform if each else None for each in deferred]
        if None in answers:
            return None
        if self._name in ("logical_not", "bitwise_not"):
            return not answers[0]
        if self._name in ("any", "logical_or", "bitwise_or"):
            return any(answers)
        return all(answers) if self._name in ("all", "logical_and", "bitwise_and", "mul") else None

    def _following(
        self, results: list[torch.Tensor], run_on_cpu: _RunOnCpu
    ) -> list[tuple[torch.Tensor, Deferred]]:
        """Defer the op itself, if each argument has values or a substitute."""
        op, written = self._op, self._written
        if _is_slow_or_random(op) or (substitutes := self._substitutes(results)) is None:
            return []
        given = {each.untyped_storage() for each in self._tensors.values()}
        new = {at: t for at, t in enumerate(results) if t.untyped_storage() not in given}
        targets = [*written, *new.values()]
        shares_storage = len({each.untyped_storage() for each in written}) < len(written)
        size = max((each.numel() for each in (*self._tensors.values(), *targets)), default=0)
        if (
            not targets
            or shares_storage
            or max(t.numel() for t in targets) > MOST_DEFERRED_ELEMENTS
        ):
            return []
        arguments = {
            key: self._argument(tensor, substitutes.get(key))
            for key, tensor in self._tensors.items()
        }
        if not (found := list(filter(None, arguments.values()))) and arguments:
            return []
        assumed = frozenset[str]().union(*(each.guesses for each in found))
        depth = 1 + max((each.depth for each in found), default=0)
        work = size + sum(each.work for each in found)
        if len(found) < len(arguments) or depth > _MOST_DEPTH or work > _MOST_WORK:
            return []
        # A mask that is made from mere substitutes could keep nothing.
        is_mask = any(each.dtype == torch.bool and each.numel() > 1 for each in targets)
        if is_mask and assumed and guesses.EVEN not in assumed:
            return []

        call = eager.map_tensors(lambda tensor: arguments[id(tensor)], (self._args, self._kwargs))
        overwritten = [arguments[id(each)] for each in written]
        views = {at: View.of(each) for at, each in new.items()}
        run = functools.cache(lambda: _run(run_on_cpu, op, call, overwritten, views))
        return [
            (tensor, Deferred(lambda at=at: run()[at], assumed, depth, work))  # type: ignore[misc]
            for at, tensor in enumerate(targets)
        ]

    def _substitutes(self, results: list[torch.Tensor]) -> dict[int, Substitute] | None:
        """Return a substitute for each unknown argument, or None if one has none."""
        unknown = {key: each for key, each in self._tensors.items() if self._is_unknown(each)}
        if not unknown:
            return {}
        given = simulating.named(self._op, self._args, self._kwargs)
        names = {id(value): name for name, value in given.items()}
        is_even = self._has_even_argument()
        is_scalar = all(each.numel() == 1 for each in results)
        substitutes = {}
        for key, tensor in unknown.items():
            if key not in names:  # it is in a list
                return None
            if self._ignores_values(names[key], tensor):
                substitutes[key] = guesses.filled(tensor, 0)
            elif found := (
                guesses.when_routed(self._name, given, names[key], is_even)
                or guesses.when_counted(self._name, tensor, is_scalar)
            ):
                substitutes[key] = found
            else:
                return None
        return substitutes

    def _ignores_values(self, name: str, tensor: torch.Tensor) -> bool:
        is_whole = tensor.nbytes == tensor.untyped_storage().nbytes()
        overwrites = name == "out" or (name == "self" and self._name in _OVERWRITES)
        return bool(_IGNORES_VALUES.fullmatch(self._name)) or (overwrites and is_whole)

    def _argument(self, tensor: torch.Tensor, substitute: Substitute | None) -> _Argument | None:
        view, is_written = View.of(tensor), any(tensor is each for each in self._written)
        if substitute and not is_written:
            return _Argument(substitute.make, frozenset(filter(None, [substitute.guess])))
        deferred = outright(tensor, substitute) if substitute else self._memory.deferred(tensor)
        if deferred is None:
            values = self._memory.values(tensor)
            size = view.storage_bytes if is_written else min(view.storage_bytes, tensor.nbytes)
            is_weight = isinstance(tensor, torch.nn.Parameter)
            if values is None or is_weight or size > _MOST_COPIED_BYTES:
                return None
            if size < view.storage_bytes:
                copy = values.clone()
                return _Argument(lambda: copy)
            storage = values.untyped_storage().clone()
            deferred = Deferred(lambda: storage)

        def make() -> torch.Tensor:
            storage = deferred.storage()
            return view.on(storage.clone() if is_written else storage)

        return _Argument(make, deferred.guesses, deferred.depth, deferred.work)


def outright(tensor: torch.Tensor, substitute: Substitute, uniform: bool | None = None) -> Deferred:
    view, assumed = View.of(tensor), frozenset(filter(None, [substitute.guess]))
    return Deferred(lambda: view.holding(substitute.make()), assumed, 0, tensor.numel(), uniform)


@functools.cache
def _is_slow_or_random(op: Any) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return is_random or bool(_SLOW_OR_RANDOM.search(eager.op_name(op)))


def _run(
    run_on_cpu: _RunOnCpu, op: Any, call: Any, written: Sequence[Any], views: dict[int, View]
) -> list[Storage]:
    """Run the op. Return the storages of the written arguments, and then of the new results."""
    made: dict[int, torch.Tensor] = {}

    def make(value: Any) -> Any:
        if isinstance(value, _Argument) and id(value) not in made:
            made[id(value)] = value.make()
        return made.get(id(value), value)

    results = list(eager.tensors(run_on_cpu(op, *eager.map_leaves(make, call))))
    storages = [made[id(each)].untyped_storage() for each in written]
    return storages + [view.holding(results[at]) for at, view in views.items()]
