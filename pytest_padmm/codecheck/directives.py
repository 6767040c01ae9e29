"""Read LLVM-style `CHECK:` lines, and refuse those that would pass by accident."""

import io
import re

from filecheck.error import ParseError
from filecheck.ops import CheckOp, NumSubst
from filecheck.options import Options
from filecheck.parser import Parser, pattern_for_opts

_DIRECTIVE = re.compile(r"CHECK(-(DAG|COUNT-\d+|NOT|EMPTY|NEXT|SAME|LABEL))?(\{LITERAL\})?:")
_COMMENT_MARK = re.compile(r"^\s*(#+|//|;)?\s*")
_LOOKS_LIKE_DIRECTIVE = re.compile(r"(?i)\bcheck[\w{}-]*\s*:|(?-i:\bCHECK)|^[A-Z][A-Z_\d-]+:")
_ONE_LETTER_NUMBER = re.compile(r"\[\[#(?:%[.\w]*,)?([A-Za-z_]):")
_NUMBER_WITH_VALUE = re.compile(r"\[\[#[^\]]*:[^\]]+\]\]")
_NEVER = re.compile("(?!)")


def parse(directives: str) -> list[CheckOp]:
    """Parse the directives. Raise ValueError if one is malformed."""
    options = Options("directives")
    for name in set(_ONE_LETTER_NUMBER.findall(directives)):  # filecheck needs two letters
        directives = re.sub(rf"(\[\[#?(?:%[.\w]*,)?{name})(?=[:\]])", r"\1_number", directives)
    lines = [_directive_on(line, number) for number, line in enumerate(directives.splitlines(), 1)]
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
        operations.append(op)
        if op.name == "COUNT":  # exactly n here, and at least n in LLVM
            operations.append(CheckOp(op.prefix, "NO MORE", op.arg, op.source_line, op.uops))
    return operations


def _directive_on(line: str, number: int) -> str:
    """Return the directive on a line, or "" for a blank line or a comment."""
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
