"""Read from a model's source what a condition on missing values is for.

A check such as `assert (ids >= 0).all()` or `if not loss.isfinite(): raise` passes in nearly every
real call, and its host sync is what a cost check has to see. A loop on such a condition must end.
"""

import ast
import functools
import linecache
from collections.abc import Iterator

from .._torch import simulating


def passing_answer(place: str) -> bool | None:
    """Return the value that the booleans at `file:line` must have for a check not to raise."""
    source, line = _source(place)
    return _passing_answers(source).get(line)


def ends_loop(place: str) -> bool:
    """Return whether the condition at `file:line` decides if a `while` loop goes on."""
    source, line = _source(place)
    return line in _loop_conditions(source)


def _source(place: str) -> tuple[str, int]:
    file, _, line = place.rpartition(":")
    return "".join(linecache.getlines(file)), int(line) if line.isdigit() else 0


@functools.lru_cache(maxsize=16)
def _passing_answers(source: str) -> dict[int, bool]:
    answers: dict[int, bool] = {}
    before: dict[ast.AST, ast.stmt] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(block := getattr(node, "body", None), list):
            before |= zip(block[1:], block, strict=False)
        match node:
            case ast.Assert(test):
                wanted = True
            case ast.Call(ast.Attribute(_, name), [test, *_]) if name in simulating.ASSERTIONS:
                wanted = True
            case ast.If(test, body, orelse) if _raises(body) or _raises(orelse):
                wanted = _raises(orelse)
            case _:
                continue
        if len(needed := set(_answers(test, wanted))) != 1:
            continue
        answer = needed.pop()
        answers |= dict.fromkeys(range(node.lineno, _lines(test).stop), answer)
        match before.get(node):  # as in `is_bad = x.any().item()`, and then `if is_bad: raise`
            case ast.Assign([ast.Name(name)], value) if name in _names(test):
                if len(needed := set(_answers(value, answer))) == 1:
                    answers |= dict.fromkeys(_lines(value), needed.pop())
    return answers


@functools.lru_cache(maxsize=16)
def _loop_conditions(source: str) -> set[int]:
    lines = set[int]()
    for loop in ast.walk(ast.parse(source)):
        if isinstance(loop, ast.While):
            lines.update(_lines(loop.test))
            for node in loop.body:
                if isinstance(node, ast.If) and isinstance(node.body[-1], (ast.Break, ast.Return)):
                    lines.update(_lines(node.test))
    return lines


def _lines(node: ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _names(test: ast.expr) -> set[str]:
    return {each.id for each in ast.walk(test) if isinstance(each, ast.Name)}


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
