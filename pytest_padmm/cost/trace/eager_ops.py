"""Count one op that runs outside any graph."""

from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace

from ..._torch import counting, eager
from ...rules.operands import dtype_name
from ..counts import Stall
from ..library_ops import OpCall, Operand, kernels_of
from . import op_calls
from .locations import SourceLocation, SourceLocator
from .memory import storage_of
from .totals import EagerOp

Tensors = list[torch.Tensor]


class EagerOps:
    def __init__(self, locator: SourceLocator, on_gpu: Callable[[torch.Tensor], bool]) -> None:
        self._locator, self._on_gpu = locator, on_gpu
        self._forward_ops: dict[int, SourceLocation] = {}  # by autograd's sequence number

    def counted(self, op: Any, arguments: dict[str, Any], result: Any, node: Any) -> EagerOp | None:
        """None if the GPU has no part in it. `node` is autograd's, in a backward pass."""
        given = list(eager.tensors({key: each for key, each in arguments.items() if key != "out"}))
        made = list(eager.tensors(result))
        name, on_gpu = op_calls.name_of(op), list(map(self._on_gpu, (*given, *made)))
        reason = op_calls.sync_reason(op, arguments, [each.dtype for each in given])
        may_cross = name == "copy" or (name == "to_copy" and arguments.get("device"))
        if may_cross and len(set(on_gpu)) > 1 and not arguments.get("non_blocking"):
            reason = op_calls.copy_reason(to_host=not on_gpu[-1])
        if not any(on_gpu) or not (reason or op_calls.launches(op)):
            return None
        location = self._locate(node)
        syncs = [Stall(reason, location.source, location.module)] if reason else []
        if not op_calls.launches(op):
            return EagerOp((), syncs)
        return self._launch(name, arguments, given, made, location, node)._replace(syncs=syncs)

    def hand_written(self, kernel: Any, arguments: object, node: Any) -> EagerOp | None:
        """A Triton kernel, which writes into its arguments."""
        while hasattr(kernel, "fn"):  # through its autotuner and heuristics
            kernel = kernel.fn
        given = list(filter(self._on_gpu, eager.tensors(arguments)))
        if not given:
            return None
        return self._launch(f"triton::{kernel.__name__}", {}, given, [], self._locate(node), node)

    def _launch(
        self,
        name: str,
        args: dict[str, Any],
        given: Tensors,
        made: Tensors,
        location: SourceLocation,
        node: Any,
    ) -> EagerOp:
        inputs, outputs = ([_operand(t) for t in side if _is_dense(t)] for side in (given, made))
        more = ["eager"]
        if _copies_weight(name, given):
            more.append("weight_copy")
        if name == "safe_softmax":
            more.append("math_attention")
        kernels = [
            replace(
                each,
                traits=(*each.traits, *more),
                phase="backward" if node else "forward",
                module=location.module,
                source=location.source,
            )
            for each in kernels_of(OpCall(name, inputs, outputs, args, op_calls.tf32()))
        ]
        read, written = (
            list(filter(None, map(storage_of, filter(self._on_gpu, side))))
            for side in (given, made)
        )
        return EagerOp(kernels, (), location.module, read, written)

    def _locate(self, node: Any) -> SourceLocation:
        """A backward op is where its forward op was."""
        if node:
            return self._forward_ops.get(counting.sequence_number(node), SourceLocation())
        location = self._locator.here()
        self._forward_ops.setdefault(counting.NEXT_SEQUENCE_NUMBER.get()() - 1, location)
        return location


def _copies_weight(name: str, given: Tensors) -> bool:
    """Training cannot do without autocast's casts."""
    return (
        name in ("to_copy", "clone", "cat", "stack")
        and all(isinstance(each, torch.nn.Parameter) for each in given)
        and not (name == "to_copy" and torch.is_grad_enabled() and given[0].requires_grad)
    )


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _operand(tensor: torch.Tensor) -> Operand:
    dtype, offset = tensor.dtype, int(tensor.storage_offset())
    return Operand(tuple(tensor.shape), tensor.stride(), dtype_name(dtype), dtype.itemsize, offset)
