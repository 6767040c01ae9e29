"""Count one op that runs outside any graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from msgspec.structs import replace
from torch.multiprocessing.reductions import StorageWeakRef

from ..._torch import counting, distributed, eager, simulating
from ...rules.operands import dtype_name
from ...simulate.memory import Memory
from ..counts import IMPLICIT, CountedKernel, Stall
from ..library_ops import OpCall, Operand, is_grouped_loop, kernels_of
from ..order import Event
from . import op_calls
from .allocations import Allocations, Storage
from .described_calls import described_op, described_triton_kernel
from .locations import SourceLocation, SourceLocator
from .totals import EagerOp

Tensors = list[torch.Tensor]
# A dispatch mode sees these, but they cost a program that runs without one next to nothing.
_FREE = ("detach", "alias", "lift_fresh", "is_pinned")
_INDEXING = ("index", "index_put", "index_put_impl")


class EagerOps:
    def __init__(
        self,
        locator: SourceLocator,
        is_on_gpu: Callable[[torch.Tensor], bool],
        simulated: Memory | None,
        allocations: Allocations,
        capability: Callable[[], tuple[int, int]],
    ) -> None:
        self._allocations, self._capability = allocations, capability
        self._locator, self._is_on_gpu, self._simulated = locator, is_on_gpu, simulated
        self._forward_ops: dict[int, SourceLocation] = {}  # by autograd's sequence number
        self._from_list: StorageWeakRef | None = None  # of what `torch.tensor` filled last

    def count(self, op: Any, arguments: dict[str, Any], result: Any, node: Any) -> EagerOp | None:
        """Count an op that just ran. `node` is autograd's, in a backward pass."""
        name = op_calls.name_of(op)
        if name == "lift_fresh":
            self._from_list = _identity(result)
        if name in _FREE or op.namespace in ("prim", "profiler"):
            return None
        given = list(eager.tensors({key: each for key, each in arguments.items() if key != "out"}))
        made = list(eager.tensors(result))
        host_events = _host_events(op, given, node)
        if not any(map(self._is_on_gpu, (*given, *made))):
            touched = sum(operand_of(each).bytes for each in (*given, *made) if _is_dense(each))
            host_op = Event("host_op", touched) if op_calls.launches(op) else Event("view")
            return EagerOp(host_events=[host_op, *host_events])

        reason = op_calls.sync_reason(op, arguments, [each.dtype for each in given])
        if not (reason or op_calls.launches(op)):
            if "empty" in name:
                self._storages(made, are_results=True)
            # A layer's weight reaches its matmul only as a view.
            self._storages([each for each in given if isinstance(each, torch.nn.Parameter)])
            return EagerOp(host_events=[Event("view"), *host_events])
        traits = self._copy_traits(name, arguments, given, made)
        if traits and not arguments.get("non_blocking"):
            reason = op_calls.copy_reason(to_host="to_host" in traits)
        elif name in _INDEXING and self._has_index_on_host(arguments):
            reason = op_calls.copy_reason(to_host=False)
        call = described_op(self._call(name, arguments, given, made), op, arguments, result)
        if is_grouped_loop(call):
            reason = f"{name}()"
        location = self.locate(node)
        syncs = [Stall(reason, location.source, location.module)] if reason else []
        if not op_calls.launches(op):
            return EagerOp(syncs=syncs)

        kernels = kernels_of(call)
        if not made and (size := _written_bytes(op, arguments)):
            kernels = [replace(each, traffic=each.traffic | {"in_place": size}) for each in kernels]
        if _copies_weight(name, given):
            traits = ("weight_copy", *traits)
        if name == "safe_softmax":
            traits = ("math_attention", *traits)
        kernels = _placed(kernels, traits, location, node)
        reads, writes = self._storages(given), self._storages(made, are_results=True)
        return EagerOp(kernels, syncs, host_events, location.module, reads, writes)

    def count_triton(self, kernel: Any, args: Any, kwargs: Any, node: Any) -> EagerOp | None:
        """Count a hand-written Triton kernel, which writes into its arguments."""
        while not hasattr(kernel, "src"):  # through its autotuner and heuristics
            kernel = kernel.fn
        arguments = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        given = list(filter(self._is_on_gpu, eager.tensors(arguments)))
        if not given:
            return None
        location = self.locate(node)
        call = self._call(f"triton::{kernel.__name__}", {}, given, [])
        kernels = kernels_of(described_triton_kernel(call, kernel, arguments))
        kernels = _placed(kernels, (), location, node)
        return EagerOp(kernels, module=location.module, inputs=self._storages(given))

    def count_stand_in_copy(self, tensor: torch.Tensor) -> EagerOp:
        """Count the copy to the host of a CPU tensor that stands for one on the GPU."""
        location = self.locate(None)
        kernels = kernels_of(self._call("to_copy", {}, [tensor], [tensor]))
        kernels = _placed(kernels, ("to_host", "pageable", IMPLICIT), location, None)
        return EagerOp(kernels, [Stall(op_calls.STAND_IN_COPY, location.source, location.module)])

    def _call(self, name: str, arguments: dict[str, Any], given: Tensors, made: Tensors) -> OpCall:
        inputs, outputs = ([operand_of(t) for t in side if _is_dense(t)] for side in (given, made))
        return OpCall(name, inputs, outputs, arguments, op_calls.tf32(), self._capability())

    def _copy_traits(
        self, name: str, arguments: dict[str, Any], given: Tensors, made: Tensors
    ) -> tuple[str, ...]:
        """Return the direction and the host's kind of memory, for a copy across the two."""
        device = arguments.get("device")
        if not (name == "copy" or (name == "to_copy" and device)):
            return ()
        source, target = given[-1], made[0]
        if (
            device
            and device.type != "cpu"
            and self._from_list
            and _identity(source) == self._from_list
        ):
            self._from_list = None
            return "to_gpu", "pageable", IMPLICIT
        if self._is_on_gpu(source) == self._is_on_gpu(target):
            return ()
        direction, on_host = ("to_host", target) if self._is_on_gpu(source) else ("to_gpu", source)
        return direction, "pinned" if on_host.is_pinned() else "pageable"

    def _has_index_on_host(self, arguments: dict[str, Any]) -> bool:
        """Return whether an index is a list, or a CPU tensor, that is first copied to the GPU."""
        for index in eager.tensors(arguments.get("indices")):
            is_list = self._simulated and self._simulated.is_from_list(index)
            if index.ndim and (is_list or not self._is_on_gpu(index)):
                return True
        return False

    def _storages(self, tensors: Tensors, are_results: bool = False) -> list[Storage]:
        on_gpu = filter(self._is_on_gpu, tensors)
        return list(filter(None, (self._allocations.of(each, are_results) for each in on_gpu)))

    def locate(self, node: Any) -> SourceLocation:
        """Locate the running op. A backward op is where its forward op was."""
        location = SourceLocation()
        if not node or torch.is_grad_enabled():  # as it is while a checkpoint is recomputed
            location = self._locator.here(is_recomputed=bool(node))
        if node and not location.module:
            found = self._forward_ops.get(counting.sequence_number(node))
            return found or SourceLocation(distributed.sharded_module() or "")
        self._forward_ops.setdefault(counting.NEXT_SEQUENCE_NUMBER.get()() - 1, location)
        return location


def _host_events(op: Any, given: Tensors, node: Any) -> list[Event]:
    """List the host's work for an op, beyond its launch."""
    events = []
    if node or (torch.is_grad_enabled() and any(each.requires_grad for each in given)):
        events.append(Event("autograd"))
    if op_calls.name_of(op).startswith(("foreach", "fused_", "amp_foreach")):
        events.append(Event("tensors", len(given)))
    return events


def _placed(
    kernels: Sequence[CountedKernel], traits: Sequence[str], location: SourceLocation, node: Any
) -> list[CountedKernel]:
    phase = "backward" if node else "forward"
    return [
        replace(each, traits=(*each.traits, "eager", *traits), phase=phase, **location._asdict())
        for each in kernels
    ]


def _written_bytes(op: Any, arguments: dict[str, Any]) -> int:
    """Return the bytes of the arguments that an op overwrites, as a foreach op does."""
    names = simulating.written_arguments(op)
    # A fused optimizer declares the gradients as written, and writes them only to unscale them.
    written = eager.tensors([arguments.get(name) for name in names if name != "grads"])
    return sum(operand_of(each).bytes for each in written if _is_dense(each))


def _copies_weight(name: str, given: Tensors) -> bool:
    """Return whether an op copies weights, other than the casts that autocast needs in training."""
    return (
        name in ("to_copy", "clone", "cat", "stack")
        and all(isinstance(each, torch.nn.Parameter) for each in given)
        and not (name == "to_copy" and torch.is_grad_enabled() and given[0].requires_grad)
    )


def _identity(tensor: torch.Tensor) -> StorageWeakRef | None:
    return StorageWeakRef(tensor.untyped_storage()) if _is_dense(tensor) else None


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def operand_of(tensor: torch.Tensor) -> Operand:
    dtype, offset = tensor.dtype, int(tensor.storage_offset())
    return Operand(tuple(tensor.size()), tensor.stride(), dtype_name(dtype), dtype.itemsize, offset)
