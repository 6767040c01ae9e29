"""Match `CHECK:` lines as LLVM's FileCheck does, on whole words and numbers.

Labels part the text first. In each part a plain directive takes its first match, and only then are
`-NEXT`, `-SAME` and the `-NOT`s before it judged, on the text that it skipped.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from filecheck.ops import RE, Capture, CheckOp, Literal, PseudoVar, Subst

from . import tokens
from .directives import parse

_BLANKS = re.compile(r"[ \t]+")
_BANS = ("NOT", "NO MORE")
_LINES_SKIPPED = {"NEXT": 1, "EMPTY": 1, "SAME": 0}


@dataclass(frozen=True)
class Miss:
    """A directive that failed, and the place in the code to show."""

    message: str
    position: int
    sought: str | None  # the text that was not found, if that is the failure


class _Failed(Exception):
    def __init__(self, op: CheckOp, cause: str, position: int, missing: bool = False) -> None:
        self.op, self.cause, self.position, self.missing = op, cause, position, missing


def run(text: str, directives: str) -> Miss | None:
    """A malformed directive raises ValueError."""
    squeezed = _BLANKS.sub(" ", text) + "\n"
    try:
        _Matcher(squeezed).run(parse(directives))
    except _Failed as failed:
        number, above = failed.op.source_line, squeezed.count("\n", 0, failed.position)
        line = directives.splitlines()[number - 1].strip()
        position = sum(len(each) + 1 for each in text.split("\n")[:above])
        sought = failed.op.arg if failed.missing else None
        return Miss(f"line {number}, {line}: {failed.cause}", position, sought)
    return None


class _Matcher:
    def __init__(self, text: str) -> None:
        self._text = text
        self._variables: dict[str, str] = {}

    def run(self, ops: Sequence[CheckOp]) -> None:
        start, first = 0, 0
        for index, op in enumerate(ops):
            if op.name == "LABEL":
                end = self._required(op, start, len(self._text))[1]
                self._part(ops[first : index + 1], start, end)
                start, first = end, index + 1
        self._part(ops[first:], start, len(self._text))

    def _part(self, ops: Sequence[CheckOp], position: int, end: int) -> None:
        bans: list[CheckOp] = []
        for any_order, group in itertools.groupby(ops, lambda op: op.name == "DAG"):
            for step in [list(group)] if any_order else ([op] for op in group):
                if step[0].name in _BANS:
                    bans += step
                    continue
                match = self._in_any_order if any_order else self._in_turn
                begins, ends = match(step, position, end)
                self._forbid(bans, position, begins)
                bans, position = [], ends
        self._forbid(bans, position, end)

    def _in_turn(self, ops: list[CheckOp], start: int, end: int) -> tuple[int, int]:
        (op,) = ops
        begins, ends = self._required(op, start, end)
        for _ in range(getattr(op, "count", 1) - 1):
            ends = self._required(op, ends, end)[1]
        skipped = self._text.count("\n", start, begins)
        if skipped != _LINES_SKIPPED.get(op.name, skipped):
            where = f"{skipped} lines after" if skipped else "on the line of"
            raise _Failed(op, f"its first match is {where} the previous one", begins)
        return begins, ends

    def _in_any_order(self, ops: list[CheckOp], start: int, end: int) -> tuple[int, int]:
        """No two of the matches may overlap."""
        taken: list[tuple[int, int]] = []
        for op in ops:
            begins, ends = self._required(op, start, end)
            while overlaps := [to for since, to in taken if since < ends and begins < to]:
                begins, ends = self._required(op, min(overlaps), end)
            taken.append((begins, ends))
        return min(taken)[0], max(taken)[1]

    def _forbid(self, bans: list[CheckOp], start: int, end: int) -> None:
        for op in bans:
            if found := self._search(op, start, end):
                raise _Failed(op, "found" if op.name == "NOT" else "found once too often", found[0])

    def _required(self, op: CheckOp, start: int, end: int) -> tuple[int, int]:
        if found := self._search(op, start, end):
            return found
        raise _Failed(op, "no match", start, missing=True)

    def _search(self, op: CheckOp, start: int, end: int) -> tuple[int, int] | None:
        if op.name == "EMPTY":
            empty = re.compile(r"\n$", re.MULTILINE).search(self._text, start, end)
            return (empty.end(), empty.end()) if empty else None
        groups: dict[str, str] = {}
        regex, forbidden = "".join(self._pieces(op, groups, start)), op.name == "NOT"
        found = None
        if regex.startswith("(?:^"):  # which also holds where the previous match ended
            at_once = tokens.bounded(regex.replace("^", "", 1), forbidden)
            found = at_once.match(self._text, start, end)
        found = found or tokens.bounded(regex, forbidden).search(self._text, start, end)
        if found is None:
            return None
        self._variables |= {name: found[group] for name, group in groups.items()}
        return found.span()

    def _pieces(self, op: CheckOp, groups: dict[str, str], position: int) -> Iterator[str]:
        """`groups` is filled with the regex's group for each variable that it defines."""
        for index, part in enumerate(op.uops):
            match part:
                case Literal(content=text):
                    yield re.escape(_BLANKS.sub(" ", text))
                case RE(content=regex):
                    yield f"(?:{_BLANKS.sub(' ', regex)})"
                case Capture(name=name, pattern=regex):
                    groups[name] = f"variable{index}"
                    yield f"(?P<variable{index}>{regex})"
                case Subst(variable=name) if name in groups:
                    yield f"(?P={groups[name]})"
                case Subst(variable=name) if name in self._variables:
                    yield re.escape(self._variables[name])
                case Subst(variable=name):
                    raise _Failed(op, f"the variable {name} is not defined", position)
                case PseudoVar(offset=offset):
                    yield str(op.source_line + offset)
