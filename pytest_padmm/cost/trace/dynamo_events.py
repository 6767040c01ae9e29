"""Dynamo's graph breaks and recompiles, with its reasons."""

import collections
import re
import textwrap
from collections.abc import Collection
from typing import Any, NamedTuple

from ..._torch import counting, dynamo
from ...source_lines import portable_lines
from ..counts import Stall
from .locations import SourceLocator

_LONGEST_REASON = 160


class DynamoStalls(NamedTuple):
    graph_breaks: tuple[Stall, ...]
    recompiles: tuple[Stall, ...]


class _Noted(NamedTuple):
    compile_id: str
    graph_break: Stall | None = None
    caller: str = ""  # the line that calls the function with the break
    recompile: Stall | None = None


class DynamoEvents:
    def __init__(self, locator: SourceLocator) -> None:
        self._locator = locator
        self._noted: list[_Noted] = []
        self._compiles: dict[int, set[int]] = collections.defaultdict(set)

    def __len__(self) -> int:
        """Return the count of graphs and breaks so far, which marks a point in time."""
        return len(self._noted)

    def stalls(self, start: int = 0, compile_ids: Collection[str] = ()) -> DynamoStalls:
        """Return the stalls that came after the mark `start`, and earlier ones of some compiles.

        Dynamo logs a break again for each function around it. So a break counts once for each line
        that calls its function.
        """
        earlier = (each for each in self._noted[:start] if each.compile_id in compile_ids)
        noted = [*earlier, *self._noted[start:]]
        breaks: dict[str, Stall] = {}
        callers = collections.defaultdict[str, set[str]](set)
        for each in noted:
            if stall := each.graph_break:
                reason = breaks.get(stall.source, stall).reason
                breaks[stall.source] = Stall(reason, stall.source, stall.module)
                callers[stall.source].update(filter(None, [each.caller]))
        repeated = (stall for line, stall in breaks.items() for _ in callers[line] or [line])
        recompiles = (each.recompile for each in noted if each.recompile)
        return DynamoStalls(tuple(repeated), tuple(recompiles))

    def note_break(self, tracer: Any, error: Exception) -> None:
        stack = getattr(error, "real_stack", None) or ()
        lines = portable_lines((frame.filename, frame.lineno) for frame in stack)
        location = self._locator.here(tracer.f_locals.get("self"))
        stall = Stall(_reason(error), lines[-1] if lines else location.source, location.module)
        compile_id = str(dynamo.CURRENT_COMPILE_ID.get()())
        self._noted.append(_Noted(compile_id, stall, lines[-2] if len(lines) > 1 else ""))

    def note_compile(self) -> str:
        """Note the compile that is under way, and return its id."""
        current, tracer = dynamo.CURRENT_COMPILE_ID.get()(), dynamo.CURRENT_FRAME.get()()
        earlier, recompile = self._compiles[current.frame_id], None
        if earlier and current.frame_compile_id not in earlier:
            location, code = self._locator.here(tracer.f_locals.get("self")), tracer.f_code
            lines = portable_lines([(code.co_filename, code.co_firstlineno)])
            reason = re.sub(r"^[\d/]+: |\s+#.*", "", _first_line(counting.recompile_reason()))
            source = lines[0] if lines else location.source
            recompile = Stall(reason or "a guard failed", source, location.module)
        earlier.add(current.frame_compile_id)
        self._noted.append(_Noted(str(current), recompile=recompile))
        return str(current)


def _reason(error: Exception) -> str:
    """Return Dynamo's name for the kind of break, and the start of its explanation."""
    text = str(error)
    explained = re.search(r"Explanation: (.*?)(?:\.\s|\n|$)", text)
    return _first_line(": ".join([_first_line(text), *(explained.groups() if explained else ())]))


def _first_line(text: str) -> str:
    line = re.sub(r" at 0x[0-9a-f]+", "", text.strip().partition("\n")[0])
    return textwrap.shorten(line, _LONGEST_REASON, placeholder=" ...")
