"""Rewrite the loops of Inductor's reduction kernel, so that Triton vectorises rows of odd length.

Triton moves a row one element at a time if its mask may change at any element, as `index < 50257`
does. So the last block is peeled off: the whole blocks run with no mask, and it runs as before.

A store into rows that lie an odd number apart is misaligned too. Its loop is rotated: it starts a
few elements into the row, at an aligned address, and the last block wraps around to those.

Both visit each element once, with Inductor's own statements. A loop whose text is not as expected
is left as it is.
"""

import ast
import re

_ALIGNMENT = 64  # in elements: a cache line of 16-bit values
_LENGTH = re.compile(r"^    r0_numel = (\d+)$", re.MULTILINE)
_HEAD = """\
    for r0_offset in tl.range({start}, {end}, R0_BLOCK):
        r0_index = {index}
        r0_mask = {mask}
        roffset = r0_offset
"""
_STEP = "r0_offset + r0_base"
_STOCK = _HEAD.format(start=0, end="r0_numel", index=_STEP, mask="r0_index < r0_numel")
_NO_MASK = "tl.full(r0_base.shape, True, tl.int1)"
# A loop may read what the one before it wrote, and an element is no longer the same thread's.
_BARRIER = "    tl.debug_barrier()\n"


def peel_loops(source: str) -> str:
    """Split each of a kernel's loops over a row of static length in two."""
    if not (found := _LENGTH.search(source)):
        return source
    # The kernel has no name yet, so only what follows its signature is valid Python.
    length, lines = int(found[1]), ["if True:\n", *source[found.start() :].splitlines(True)]
    loops = [node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, ast.For)]
    for loop in sorted(loops, key=lambda node: -node.lineno):
        span = slice(loop.lineno - 1, loop.end_lineno)
        if (text := "".join(lines[span])).startswith(_STOCK):
            body = text.removeprefix(_STOCK).rstrip() + "\n"
            plain = (_STEP, body)
            lines[span] = [_rotate_loop(body, length) or _two_loops(length, plain, plain)]
    return source[: found.start()] + "".join(lines[1:])


def _rotate_loop(body: str, length: int) -> str | None:
    """Rotate a loop if all its stores gain, and nothing uses an element's place in its block."""
    columns = "|".join(re.findall(r"(r0_\d+) = r0_index$", body, re.MULTILINE))
    store = re.compile(rf"(tl\.store\(\w+ \+ )\((?:{columns}) \+ {length}\*(x\d+)\)")
    is_positional = re.search("offset|base|BLOCK", body.replace("[XBLOCK, R0_BLOCK]", ""))
    if is_positional or length <= _ALIGNMENT:
        return None
    start = f"({length}*xoffset + {_ALIGNMENT - 1}) // {_ALIGNMENT} * {_ALIGNMENT}"
    # The same address, written so that Triton sees its alignment where a block has one row.
    aligned, count = store.subn(rf"\1({start} + {_STEP} + {length}*(\2 - xoffset))", body)
    if not count or count != body.count("tl.store("):
        return None
    index = f"{_STEP} + ({start} - {length}*xoffset)"
    return _two_loops(length - _ALIGNMENT, (index, aligned), (f"({index}) % r0_numel", body))


def _two_loops(unmasked: int, whole: tuple[str, str], last: tuple[str, str]) -> str:
    """Write a loop over the whole blocks in `unmasked` elements, and a masked one over the rest.

    `whole` and `last` each hold a loop's index and body.
    """
    end = f"{unmasked} // R0_BLOCK * R0_BLOCK"
    first = _HEAD.format(start=0, end=end, index=whole[0], mask=_NO_MASK)
    second = _HEAD.format(start=end, end="r0_numel", index=last[0], mask=f"{_STEP} < r0_numel")
    return _BARRIER + first + whole[1] + second + last[1]
