"""Find the answer with which a model's check of its own values does not raise.

Zeros would fail `assert (ids >= 0).all()` and `if not loss.isfinite(): raise`. Such a check passes
in nearly every real call, and its host sync is what a cost check has to see.
"""

import ast
import functools
import linecache
from collections.abc import Iterator

from .._torch import simulating


def needs_true(place: str) -> bool:
    """Return whether the statement at `file:line` raises unless its booleans are true."""
    file, _, line = place.rpartition(":")
    source = "".join(linecache.getlines(file))
    return line.isdigit() and int(line) in _lines_that_need_true(source)


@functools.lru_cache(maxsize=16)
def _lines_that_need_true(source: str) -> set[int]:
    lines = set[int]()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Assert(test):
                wanted = True
            case ast.Call(ast.Attribute(_, name), [test, *_]) if name in simulating.ASSERTIONS:
                wanted = True
            case ast.If(test, body, orelse) if _raises(body) or _raises(orelse):
                wanted = _raises(orelse)
            case _:
                continue
        if set(_answers(test, wanted)) == {True}:
            lines.update(range(node.lineno, (test.end_lineno or node.lineno) + 1))
    return lines


def _raises(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Raise)


def _answers(test: ast.expr, wanted: bool, is_part: bool = False) -> Iterator[bool]:
    """Yield the value that each part of a condition needs. Skip flags, which are no tensors."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from _answers(operand, not wanted, is_part)
        case ast.BoolOp(_, parts):
            for part in parts:
                yield from _answers(part, wanted, is_part=True)
        case ast.Name() | ast.Attribute() | ast.Compare(_, [ast.Is() | ast.IsNot()]) if is_part:
            pass
        case _:
            yield wanted
