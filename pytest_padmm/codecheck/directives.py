"""LLVM-style `CHECK:` lines on the `filecheck` package, without its ways to pass by accident."""

import contextlib
import dataclasses
import io
import re
from dataclasses import dataclass

from filecheck.error import ErrorOnMatch, ParseError
from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.ops import RE, CheckOp, NumSubst, UOp
from filecheck.options import Options
from filecheck.parser import Parser, pattern_for_opts

from . import tokens

_DIRECTIVE = re.compile(r"CHECK(-(DAG|COUNT-\d+|NOT|EMPTY|NEXT|SAME|LABEL))?(\{LITERAL\})?:")
_COMMENT_MARK = re.compile(r"^\s*(#+|//|;)?\s*")
_LOOKS_LIKE_DIRECTIVE = re.compile(r"(?i)\bcheck[\w{}-]*\s*:|(?-i:\bCHECK)|^[A-Z][A-Z_\d-]+:")
_ONE_LETTER_NUMBER = re.compile(r"\[\[#(?:%[.\w]*,)?([A-Za-z_]):")
_NUMBER_WITH_VALUE = re.compile(r"\[\[#[^\]]*:[^\]]+\]\]")
_NEVER = re.compile("(?!)")


@dataclass(frozen=True)
class Miss:
    """A directive that failed, and the place in the code to show."""

    message: str
    position: int
    sought: str | None  # the text that was not found, if that is the failure


def run(text: str, directives: str) -> Miss | None:
    """Match the directives against the text. A malformed directive raises ValueError."""
    options = Options("directives")
    operations = _parse(directives, options)
    # The package's last CHECK-NOT stops one character short of the end.
    source = FInput("code", text + "\n")
    matcher = _Matcher(options, source, operations)  # type: ignore[arg-type]
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        matcher.stderr = printed
        status = matcher.run()
    if not status:
        return None

    failed = re.search(
        r"directives:(\d+):[^\n]*?error:(?:\x1b\[\d+m)? ([^\n]*)", printed.getvalue()
    )
    assert failed, printed.getvalue()
    number, cause = int(failed[1]), failed[2]
    line = directives.splitlines()[number - 1].strip()
    if matcher.excluded is not None:
        cause = "found once too often" if "CHECK-COUNT" in line else "found"
        return Miss(f"line {number}, {line}: {cause}", matcher.excluded, None)
    sought = next(op.arg for op in operations if op.source_line == number)
    return Miss(f"line {number}, {line}: {cause}", source.range.start, sought)


class _Matcher(Matcher):
    """Remembers where a forbidden pattern was found."""

    excluded: int | None = None

    def check_not(self, op: CheckOp, search_range: object) -> None:
        try:
            super().check_not(op, search_range)  # type: ignore[arg-type]
        except ErrorOnMatch as error:
            self.excluded = error.match.start()
            raise

    def find_prefix_match_for(self, op: CheckOp) -> None:
        """`Code` shows the nearest lines itself."""


def _parse(directives: str, options: Options) -> list[CheckOp]:
    for name in set(_ONE_LETTER_NUMBER.findall(directives)):  # the package needs two letters
        directives = re.sub(rf"(\[\[#?(?:%[.\w]*,)?{name})(?=[:\]])", r"\1_number", directives)
    lines = [_checked(line, number) for number, line in enumerate(directives.splitlines(), 1)]
    parser = Parser(options, io.StringIO("\n".join(lines)), pattern_for_opts(options)[0], _NEVER)
    try:
        parsed = list(parser)
    except ParseError as error:
        raise ValueError(f"line {error.line_no} of the directives: {error.message}") from None
    if not parsed:
        raise ValueError("there is no CHECK directive to run")
    if parsed[0].name in ("NEXT", "SAME", "EMPTY"):
        raise ValueError(f"{parsed[0].check_name} cannot come first: it needs an earlier match")

    operations = []
    for op in parsed:
        if any(isinstance(part, NumSubst) for part in op.uops):
            raise ValueError(f"line {op.source_line} of the directives: no arithmetic in [[#...]]")
        operations.append(dataclasses.replace(op, uops=_bounded(op.uops, op.name == "NOT")))
        if op.name == "COUNT":  # exactly, where the package means at least
            parts = _bounded(op.uops, forbidden=False)
            operations.append(CheckOp(op.prefix, "NOT", op.arg, op.source_line, parts))
    return operations


def _checked(line: str, number: int) -> str:
    """The directive on a line, or nothing for a blank line or a comment."""
    bare = _COMMENT_MARK.sub("", line)
    if _DIRECTIVE.match(bare):
        if _NUMBER_WITH_VALUE.search(bare):
            raise ValueError(f"line {number} of the directives: no value in [[#NAME:...]]")
        return bare
    commented = line.strip() != bare.strip() and not _LOOKS_LIKE_DIRECTIVE.search(bare)
    if not bare or commented or bare.startswith("COM:"):
        return ""
    raise ValueError(
        f"line {number} of the directives is not a directive: {line.strip()!r}; use CHECK:, "
        "CHECK-NEXT:, -SAME:, -NOT:, -DAG:, -LABEL:, -EMPTY: or -COUNT-n:, or COM: for a comment"
    )


def _bounded(parts: list[UOp], forbidden: bool) -> list[UOp]:
    # The package numbers its captures by counting opening brackets, and misses the second
    # of two in a row. Wrapping each lookaround in a group makes its count right.
    start, end = (
        [RE("|".join(f"({look})" for look in edge.split("|"))) for edge in side]
        for side in tokens.edges(forbidden)
    )
    return [*start, *parts, *end]
