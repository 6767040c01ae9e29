"""Make the rows of an audit's table of matmuls, from a run or from bare sizes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from ..gate.schema.audits import AuditedMatmul
from ..rules import plans
from ..rules.shapes import Dims, Problem, full_padding
from ..rules.signature import Signature

if TYPE_CHECKING:  # a trace is audited without torch
    from ..matmuls.records import Matmul


def merge_duplicates(matmuls: Iterable["Matmul"]) -> list["Matmul"]:
    """Merge the matmuls that have one signature into the first of them, adding up their calls."""
    merged: dict[tuple[Signature, bool], Matmul] = {}
    for matmul in matmuls:
        key = matmul.signature, matmul.can_be_padded
        if first := merged.get(key):
            exposed, calls = first.exposed or matmul.exposed, first.calls + matmul.calls
            merged[key] = replace(first, exposed=exposed, calls=calls)
        else:
            merged[key] = matmul
    return list(merged.values())


def misalignment(signature: Signature) -> Dims:
    """Return how much M, K and N must each grow to be aligned."""
    return full_padding(Problem("mm", signature.shape, signature.dtype))


def undecided_row(
    signature: Signature, source: str, count: int, phase: str = "forward"
) -> AuditedMatmul:
    """Make the row of a matmul that Inductor has not compiled."""
    shape, dtype, (left, right), batch = signature
    aligned = plans.aligned_shape(signature, misalignment(signature))
    op = "mm" if batch is None else "bmm"
    return AuditedMatmul(op, shape, dtype, (left, right), source, phase, count, aligned, batch)


def decided_row(matmul: "Matmul") -> AuditedMatmul:
    """Make the row of a compiled matmul, with Inductor's decision and no timing yet."""
    return msgspec.structs.replace(
        undecided_row(matmul.signature, matmul.source, matmul.calls, matmul.phase),
        op=matmul.op,
        aligned_shape=plans.aligned_shape(matmul.signature, matmul.misalignment),
        padding=matmul.padding,
        reason=matmul.reason,
    )
