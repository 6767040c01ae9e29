"""Compile one matmul by itself, as an entry of a plan would have it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ..._torch import compiling, dynamo
from ...errors import CompileError
from ...matmuls import nodes
from ...production.plans import rewrite
from ...rules.plans import Treatment


def compiled(
    op: str,
    operands: Sequence[torch.Tensor],
    treatment: Treatment,
    keep_strides: bool,
    config: Mapping[str, Any],
) -> Callable[[], torch.Tensor]:
    """A function of no arguments, which reads the operands as they are when it is called."""
    aten_op = getattr(torch.ops.aten, op).default
    gm = make_fx(lambda *args: (aten_op(*args),), tracing_mode="fake")(*operands)
    rewrite.treat(nodes.matmuls(gm.graph)[0], treatment, keep_strides)
    gm.recompile()
    settings = {**config, "shape_padding": False, "triton.cudagraphs": False}
    try:
        call = compiling.COMPILE.get()(gm, list(operands), settings)
    except dynamo.BACKEND_ERROR.get() as error:
        raise CompileError(f"compiling failed: {error.inner_exception}") from error
    return functools.partial(_first, call, operands)


def _first(call: Callable[..., Any], operands: Sequence[torch.Tensor]) -> Any:
    return call(*operands)[0]
