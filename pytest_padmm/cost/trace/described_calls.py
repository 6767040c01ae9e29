"""Tell what torch knows of an op beyond its tensors: its tags, its FLOP formula and its options."""

import ast
import functools
import textwrap
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from ..._torch import eager
from ...rules.matmul_ops import MATMUL_OPS
from ..aten_families import family_of
from ..op_call import OpCall


def described_op(call: OpCall, op: Any, values: Mapping[str, Any], result: Any) -> OpCall:
    """Describe a call of an op. `values` has its arguments by name, with tensors or fake ones."""
    is_pointwise = _is_pointwise(op) and "::" not in call.name
    call = call._replace(is_pointwise=is_pointwise, is_in_place=eager.writes_arguments(op))
    if is_pointwise or family_of(call.name) or call.name in MATMUL_OPS:
        return call
    options = [
        (name, value)
        for name, value in values.items()
        if isinstance(value, (int, str)) and "seed" not in name and "offset" not in name
    ]
    call = call._replace(digest=_digest(repr(options)) if options else "")
    if formula := flop_registry.get(op.overloadpacket):
        by_keyword = eager.keyword_only_arguments(op)
        args = [each for name, each in values.items() if name not in by_keyword]
        kwargs = {name: each for name, each in values.items() if name in by_keyword}
        return call._replace(formula_flops=_flops(formula, args, kwargs, result))
    return call


def described_triton_kernel(call: OpCall, kernel: Any, values: Mapping[str, Any]) -> OpCall:
    """Describe a launch of a hand-written kernel. Torch calls its formula as it is called here."""
    if formula := flop_registry.get(kernel):
        return call._replace(formula_flops=_flops(formula, [], {"kwargs": values}, None))
    return call._replace(digest=_source_digest(kernel.src))


@functools.cache
def _is_pointwise(op: Any) -> bool:
    """Go by torch's tag, which an op's in-place form may lack."""
    plain = getattr(getattr(torch.ops, op.namespace), eager.op_name(op), op.overloadpacket)
    forms = (op, getattr(plain, op.name().partition(".")[2] or "default", op))
    return any(torch.Tag.pointwise in each.tags for each in forms)


def _flops(formula: Any, args: Any, kwargs: Any, result: Any) -> int | None:
    """Return None for a formula that fails, which leaves its op without a price."""
    try:
        return max(int(formula(*args, **kwargs, out_val=result)), 0)
    except Exception:
        return None


@functools.cache
def _source_digest(source: str) -> str:
    """Digest the code, whatever its comments and its layout are."""
    return _digest(ast.unparse(ast.parse(textwrap.dedent(source))))


def _digest(text: str) -> str:
    return f"#{zlib.crc32(text.encode()):08x}"
