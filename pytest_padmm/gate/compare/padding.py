"""The padding check: did the compiler decide differently?"""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from ...cost.price.estimate import itemsize
from ..schema.baselines import Buffer, Decision, Padding
from ..schema.results import TestResult
from . import decisions
from .kind import CheckKind, Reading


def _storable(padding: Padding) -> Padding:
    return replace(padding, matmuls=tuple(replace(p, source=None) for p in padding.matmuls))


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
    matmuls, buffers = decisions.tracked_matmuls(padding), padding.buffers
    return {
        "padded_products": len([each for each in matmuls if any(each.padding)]),
        "unpadded_products": len([each for each in matmuls if each.padding != each.misalignment]),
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
    _storable,
    also_finds=("flip",),
    units={
        "changed_decisions": "decisions",
        "padded_buffers": "buffers",
        "padded_products": "products",
        "padding_bytes": "bytes",
        "unpadded_products": "products",
    },
    readings=_readings,
)
