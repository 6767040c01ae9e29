"""The padding check: did the compiler decide differently?"""

import difflib
import math
from collections.abc import Iterator

from msgspec.structs import replace

from ...cost.estimate import itemsize
from ..schema.baselines import Buffer, Decision, Padding
from ..schema.results import Finding, TestResult
from . import decisions, padding_text
from .kind import CheckKind, Context, Reading


def _compare(before: Padding, now: Padding, context: Context) -> Iterator[Finding]:
    found, name = decisions.compare(before, now), context.name
    if found.changes:
        text = padding_text.padding_changes(found, *context.torches)
        yield Finding("padding", name, "changed", text)
    elif found.unstable or found.winners:
        timed = [padding_text.unstable_decisions(found), padding_text.new_winners(found)]
        text = "\n".join(filter(None, timed))
        yield Finding("padding", name, "unstable" if found.unstable else "new winner", text)
    elif not (now.matmuls or now.buffers):
        text = f"padding check {name} has nothing to look at: no matmul and no padded buffer"
        yield Finding("padding", name, "empty", text)
    else:
        yield Finding("padding", name, "same")


def _storable(padding: Padding) -> Padding:
    return replace(padding, matmuls=tuple(replace(p, source=None) for p in padding.matmuls))


def _diff(before: Padding, now: Padding) -> Iterator[str]:
    if before.outline and now.outline:
        yield from difflib.unified_diff(before.outline, now.outline, "baseline", "now", lineterm="")


def _readings(result: TestResult) -> Iterator[Reading]:
    for check, now in result.observed.padding.items():
        changes = math.nan
        if before := result.stored.padding.get(check):
            found = decisions.compare(before, now)
            changes = found.changes
            if found.flipped and not changes:  # an unstable decision counts as it was stored
                now = before
        yield Reading("changed_decisions", check, changes)
        inputs = result.inputs.get(f"padding {check}", "")
        for measure, count in _counts(now).items():
            yield Reading(measure, check, count, inputs)


def _counts(padding: Padding) -> dict[str, int]:
    matmuls, buffers = decisions.first_kinds(padding), padding.buffers
    return {
        "padded_products": sum(any(each.padding) for each in matmuls),
        "unpadded_products": sum(each.padding != each.misalignment for each in matmuls),
        "padded_buffers": len(buffers),
        "padding_bytes": sum(map(_matmul_bytes, matmuls)) + sum(map(_buffer_bytes, buffers)),
    }


def _matmul_bytes(matmul: Decision) -> int:
    def elements(m: int, k: int, n: int) -> int:
        return m * k + k * n + m * n

    padded = (size + extra for size, extra in zip(matmul.shape, matmul.padding, strict=True))
    added = elements(*padded) - elements(*matmul.shape)
    return added * (matmul.batch or 1) * itemsize(matmul.dtype)


def _buffer_bytes(buffer: Buffer) -> int:
    dims = zip(buffer.size, buffer.stride, buffer.unpadded_stride, strict=True)
    return sum((size - 1) * (now - was) for size, now, was in dims) * itemsize(buffer.dtype)


PADDING = CheckKind(
    "padding",
    _compare,
    _storable,
    also_finds=("flip",),
    diff=_diff,
    units={
        "changed_decisions": "decisions",
        "padded_buffers": "buffers",
        "padded_products": "products",
        "padding_bytes": "bytes",
        "unpadded_products": "products",
    },
    readings=_readings,
)
