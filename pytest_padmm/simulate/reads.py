"""Read the values of the simulated GPU's tensors, and note each guess with the user's line."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch

from ..source_lines import is_user_module, user_line
from . import assertions, guesses
from .deferring import MOST_DEFERRED_ELEMENTS
from .guesses import Substitute
from .memory import Memory


class Read(NamedTuple):
    values: torch.Tensor
    guesses: frozenset[str] = frozenset()


class Reader:
    """A reader of tensors, which calls `on_guess(guess, line)` for what it assumes."""

    def __init__(self, memory: Memory, on_guess: Callable[[str, str], None]) -> None:
        self._memory, self._on_guess = memory, on_guess
        self.line: str | None = None  # of the graph's node that is running
        self._running_loops = set[str]()
        self.guessed_integers = 0  # how many were in the last tensor that was read as ones

    def here(self) -> str:
        """Return the line of the user's code that is running."""
        if self.line:
            return self.line
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
        return user_line(frames[::-1]) or "?"

    def note(self, assumed: Iterable[str]) -> None:
        for guess in sorted(assumed):
            self._on_guess(guess, self.here())

    def values(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a tensor's values on the CPU, or a guess."""
        return self.read(tensor).values

    def read(self, tensor: torch.Tensor, substitute: Substitute | None = None) -> Read:
        """Read a tensor. A `substitute` is preferred to any guess but that of even shares."""
        read = self._find(tensor)
        if read is None or (substitute and read.guesses and guesses.EVEN not in read.guesses):
            substitute = substitute or guesses.when_read(tensor)
            read = Read(substitute.make(), frozenset(filter(None, [substitute.guess])))
        if read.guesses and tensor.dtype == torch.bool and tensor.numel() == 1:
            read = self._condition(read)
        if guesses.ONES in read.guesses:
            self.guessed_integers = tensor.untyped_storage().nbytes() // tensor.itemsize
        self.note(read.guesses)
        return read

    def selection(self, mask: torch.Tensor) -> Read | None:
        """Read a mask that selects elements. Return None if it is taken to keep all of them."""
        read = self._find(mask)
        # Only an even share may be empty, where there are fewer tokens than experts.
        if read and (not read.guesses or guesses.EVEN in read.guesses or read.values.any()):
            self.note(read.guesses)
            return read
        self.note([guesses.KEEPS_ALL])
        return None

    def _find(self, tensor: torch.Tensor) -> Read | None:
        if (known := self._memory.known_values(tensor)) is not None:
            return Read(known)
        deferred = self._memory.deferred(tensor)
        if deferred is None or tensor.numel() > MOST_DEFERRED_ELEMENTS:
            return None
        values = self._memory.computed(tensor)
        return None if values is None else Read(values, deferred.guesses)

    def _condition(self, read: Read) -> Read:
        """Change a guessed condition so that a check passes, and so that a loop ends."""
        line = self.here()
        for place in (line, *_lines_in_torch()):
            if (answer := assertions.passing_answer(place)) is not None:
                return Read(torch.full_like(read.values, answer), frozenset([guesses.CHECK_PASSES]))
        if read.guesses & {guesses.KEEPS_ALL, guesses.ONES} and assertions.ends_loop(line):
            self._running_loops ^= {line}
            values = read.values if line in self._running_loops else ~read.values
            return Read(values, frozenset([guesses.RUNS_ONCE]))
        return read


def _lines_in_torch() -> Iterator[str]:
    """Yield the lines of torch's that the user's line is running, as a distribution's checks."""
    for frame, line in traceback.walk_stack(None):
        module = str(frame.f_globals.get("__name__"))
        if is_user_module(module):
            return
        if module.startswith("torch."):
            yield f"{frame.f_code.co_filename}:{line}"
