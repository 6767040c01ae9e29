"""Match `CHECK:` lines as LLVM's FileCheck does, on whole words and numbers.

Labels first split the text into sections. In a section, a plain directive takes its first match.
Only then are `-NEXT`, `-SAME` and the preceding `-NOT`s checked, against the text that it skipped.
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
    """Return the first directive that fails, if any. Raise ValueError if one is malformed."""
    squeezed = _BLANKS.sub(" ", text) + "\n"
    try:
        _Matcher(squeezed).run(parse(directives))
    except _Failed as failed:
        number = failed.op.source_line
        above = squeezed.count("\n", 0, failed.position)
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
                end = self._require(op, start, len(self._text))[1]
                self._run_section(ops[first : index + 1], start, end)
                start, first = end, index + 1
        self._run_section(ops[first:], start, len(self._text))

    def _run_section(self, ops: Sequence[CheckOp], position: int, end: int) -> None:
        bans: list[CheckOp] = []
        for any_order, group in itertools.groupby(ops, lambda op: op.name == "DAG"):
            if any_order:
                begins, ends = self._match_any_order(list(group), position, end)
                self._forbid(bans, position, begins)
                bans, position = [], ends
                continue
            for op in group:
                if op.name in _BANS:
                    bans.append(op)
                else:
                    begins, ends = self._match_next(op, position, end)
                    self._forbid(bans, position, begins)
                    bans, position = [], ends
        self._forbid(bans, position, end)

    def _match_next(self, op: CheckOp, start: int, end: int) -> tuple[int, int]:
        begins, ends = self._require(op, start, end)
        for _ in range(getattr(op, "count", 1) - 1):
            ends = self._require(op, ends, end)[1]
        skipped = self._text.count("\n", start, begins)
        if skipped != _LINES_SKIPPED.get(op.name, skipped):
            where = f"{skipped} lines after" if skipped else "on the line of"
            raise _Failed(op, f"its first match is {where} the previous one", begins)
        return begins, ends

    def _match_any_order(self, ops: list[CheckOp], start: int, end: int) -> tuple[int, int]:
        """Match a group of `-DAG` directives without overlap, and return the span of all."""
        taken: list[tuple[int, int]] = []
        for op in ops:
            begins, ends = self._require(op, start, end)
            while overlaps := [to for since, to in taken if since < ends and begins < to]:
                begins, ends = self._require(op, min(overlaps), end)
            taken.append((begins, ends))
        return min(taken)[0], max(taken)[1]

    def _forbid(self, bans: list[CheckOp], start: int, end: int) -> None:
        for op in bans:
            if found := self._search(op, start, end):
                raise _Failed(op, "found" if op.name == "NOT" else "found once too often", found[0])

    def _require(self, op: CheckOp, start: int, end: int) -> tuple[int, int]:
        if found := self._search(op, start, end):
            return found
        raise _Failed(op, "no match", start, missing=True)

    def _search(self, op: CheckOp, start: int, end: int) -> tuple[int, int] | None:
        if op.name == "EMPTY":
            empty = re.compile(r"\n$", re.MULTILINE).search(self._text, start, end)
            return (empty.end(), empty.end()) if empty else None
        groups: dict[str, str] = {}
        regex, forbidden = "".join(self._regex_parts(op, groups, start)), op.name == "NOT"
        found = None
        if regex.startswith("(?:^"):  # ^ also matches where the previous match ended
            at_once = tokens.whole_tokens(regex.replace("^", "", 1), forbidden)
            found = at_once.match(self._text, start, end)
        found = found or tokens.whole_tokens(regex, forbidden).search(self._text, start, end)
        if found is None:
            return None
        self._variables |= {name: found[group] for name, group in groups.items()}
        return found.span()

    def _regex_parts(self, op: CheckOp, groups: dict[str, str], position: int) -> Iterator[str]:
        """Translate a directive to a regex. Add the group of each new variable to `groups`."""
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
