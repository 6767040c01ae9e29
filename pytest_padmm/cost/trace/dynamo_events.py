"""Dynamo's graph breaks and recompiles, with its reasons."""

import collections
import re
import textwrap
from typing import Any

from ..._torch import counting, dynamo
from ...source_lines import portable_lines
from ..counts import Stall
from .locations import SourceLocator

_LONGEST_REASON = 160


class DynamoEvents:
    def __init__(self, locator: SourceLocator) -> None:
        self._locator = locator
        self._breaks: dict[str, Stall] = {}  # by line
        self._callers: dict[str, set[str]] = collections.defaultdict(set)
        self._compiles: dict[int, set[int]] = collections.defaultdict(set)
        self.recompiles: list[Stall] = []

    @property
    def breaks(self) -> tuple[Stall, ...]:
        """One for each line that breaks a graph, and for each line that calls its function."""
        each_time = ([each] * max(len(self._callers[at]), 1) for at, each in self._breaks.items())
        return tuple(each for same in each_time for each in same)

    def note_break(self, tracer: Any, error: Exception) -> None:
        """Dynamo logs one break again for each function around it, so lines tell them apart."""
        stack = getattr(error, "real_stack", None) or ()
        lines = portable_lines((frame.filename, frame.lineno) for frame in stack)
        location = self._locator.here(tracer.f_locals.get("self"))
        source = lines[-1] if lines else location.source
        reason = self._breaks[source].reason if source in self._breaks else _reason(error)
        self._breaks[source] = Stall(reason, source, location.module)
        self._callers[source].update(lines[-2:-1])

    def note_compile(self) -> None:
        current, tracer = dynamo.CURRENT_COMPILE_ID.get()(), dynamo.CURRENT_FRAME.get()()
        earlier = self._compiles[current.frame_id]
        if earlier and current.frame_compile_id not in earlier:
            location, code = self._locator.here(tracer.f_locals.get("self")), tracer.f_code
            source = [*portable_lines([(code.co_filename, code.co_firstlineno)]), location.source][
                0
            ]
            reason = re.sub(r"^[\d/]+: |\s+#.*", "", _first_line(counting.recompile_reason()))
            self.recompiles.append(Stall(reason or "a guard failed", source, location.module))
            self._locator.forget()
        earlier.add(current.frame_compile_id)


def _reason(error: Exception) -> str:
    """Dynamo's name for the kind of break, and the start of its explanation."""
    text = str(error)
    explained = re.search(r"Explanation: (.*?)(?:\.\s|\n|$)", text)
    return _first_line(": ".join([_first_line(text), *(explained.groups() if explained else ())]))


def _first_line(text: str) -> str:
    line = re.sub(r" at 0x[0-9a-f]+", "", text.strip().partition("\n")[0])
    return textwrap.shorten(line, _LONGEST_REASON, placeholder=" ...")
