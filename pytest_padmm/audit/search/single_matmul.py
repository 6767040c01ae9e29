"""Compile one matmul by itself, rewritten as an entry of a plan would rewrite it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ..._torch import compiling, dynamo
from ...errors import CompileError
from ...matmuls import nodes
from ...production.plans import rewrite
from ...rules.plans import Treatment


def compile_matmul(
    op: str,
    operands: Sequence[torch.Tensor],
    treatment: Treatment,
    keep_strides: bool,
    config: Mapping[str, Any],
) -> Callable[[], torch.Tensor]:
    """Return a function of no arguments, which reads the operands' values at each call."""
    aten_op = getattr(torch.ops.aten, op).default
    gm = make_fx(lambda *args: (aten_op(*args),), tracing_mode="fake")(*operands)
    rewrite.apply_treatment(nodes.matmuls(gm.graph)[0], treatment, keep_strides)
    gm.recompile()
    settings = {**config, "shape_padding": False, "triton.cudagraphs": False}
    try:
        call = compiling.COMPILE.get()(gm, list(operands), settings)
    except dynamo.BACKEND_ERROR.get() as error:
        raise CompileError(f"compiling failed: {error.inner_exception}") from error
    return lambda: call(*operands)[0]
