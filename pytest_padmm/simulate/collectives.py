"""Finish each collective of `torch.distributed` at once, with no other rank."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
import torch.distributed as dist

from .._torch import distributed, eager, simulating
from ..errors import CannotTell

# The kind of an op is the first whose text is in its name, without underscores.
_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    **{name: name for name in ("broadcast", "barrier", "reduce", "gather", "scatter")},
    **dict.fromkeys(("send", "recv", "p2p"), "send"),
}
_SEND = "what send and recv cost, as in a pipeline's schedule, since each waits for another rank"


def refuse_symmetric_memory(*args: Any, **kwargs: Any) -> NoReturn:
    raise CannotTell("what symmetric memory costs, as in asynchronous tensor parallelism")


def kind_of(op: Any) -> str | None:
    """Return the kind of collective that an op of `torch.distributed` is, if it is one."""
    if op.namespace == distributed.SYMMETRIC:
        refuse_symmetric_memory()
    bare = eager.op_name(op).replace("_", "")
    kind = next((kind for text, kind in _KINDS.items() if text in bare), None)
    if kind == "send":
        raise CannotTell(_SEND)
    return kind


class CollectiveCall(NamedTuple):
    kind: str
    group: Any
    inputs: Sequence[torch.Tensor]
    outputs: Sequence[torch.Tensor]
    arguments: dict[str, Any]


def parse_call(op: Any, args: Any, kwargs: dict[str, Any]) -> CollectiveCall | None:
    """Read the arguments of an op, if it is one of the collectives that a process group runs."""
    if op.namespace not in ("c10d", distributed.SYMMETRIC) or not (kind := kind_of(op)):
        return None
    arguments = simulating.named(op, args, kwargs)
    buffers = [found for each in arguments.values() if (found := list(eager.tensors(each)))]
    group = dist.ProcessGroup.unbox(arguments["process_group"])
    return CollectiveCall(kind, group, buffers[-1], buffers[0], arguments)


class FinishedWork(dist.Work):
    """The handle of a collective. Like NCCL's, it holds the outputs until it is asked for them."""

    def __init__(self, outputs: Sequence[torch.Tensor], is_async: bool | None) -> None:
        super().__init__()
        self.is_async, self.has_future = is_async, False
        self._outputs = list(outputs)

    def wait(self, timeout: Any = None) -> bool:
        self._outputs = []
        return True

    def is_completed(self) -> bool:
        return True

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def get_future(self) -> "FinishedFuture":
        future = FinishedFuture(self, self._outputs)
        self._outputs, self.has_future = [], True
        return future


class FinishedFuture(torch.futures.Future[Any]):
    """A future with its value, which knows the collective that it follows."""

    def __init__(self, work: FinishedWork, value: Any) -> None:
        super().__init__()
        self.work = work
        self.set_result(value)

    def then(self, callback: Callable[[Any], Any]) -> "FinishedFuture":
        return FinishedFuture(self.work, callback(self))


class FakeCollectives:
    """Kernels for the fake process group's ops.

    Torch's own leave outputs unwritten in some releases, and give DDP a future with no result.
    """

    def __init__(self) -> None:
        # Torch's C++ code would wait for ever on a handle whose Python object is gone.
        self._works: list[FinishedWork] = []

    def run(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        call = parse_call(op, args, kwargs)
        if call is None:
            return None
        _check_sizes(call)
        with torch.no_grad():
            _write_outputs(call)
        self._works.append(work := FinishedWork(call.outputs, call.arguments.get("async_op")))
        match distributed.count_results(op):
            case 0:
                return None
            case 1:
                return work.boxed()
        return args[0], work.boxed()


def _check_sizes(call: CollectiveCall) -> None:
    """Refuse the buffers that NCCL would refuse."""
    gpus = call.group.size()
    sent, received = (sum(t.nbytes for t in side) for side in (call.inputs, call.outputs))
    whole, part = (received, sent) if call.kind == "all_gather" else (sent, received)
    if call.kind in ("all_gather", "reduce_scatter") and len(call.inputs) == 1:
        if len(call.outputs) == gpus > 1:  # a list, whose parts may differ in size
            return
        if whole != gpus * part:
            raise ValueError(f"{call.kind} over {gpus} GPUs: {whole} bytes are not {gpus} x {part}")
    elif "input_split_sizes" in call.arguments:
        for side, (tensor,) in (("input", call.inputs), ("output", call.outputs)):
            splits, rows = call.arguments[f"{side}_split_sizes"], len(tensor)
            if (sum(splits), len(splits)) != (rows, gpus) if splits else rows % gpus:
                shares = splits or "equal parts"
                raise ValueError(f"all_to_all over {gpus} GPUs: {rows} rows are not {shares}")


def _write_outputs(call: CollectiveCall) -> None:
    """Take every rank to hold rank 0's values. In an all-to-all it receives what it sends."""
    gpus, inputs, outputs = call.group.size(), call.inputs, call.outputs
    if call.kind in ("all_gather", "gather", "all_to_all"):
        for index, output in enumerate(outputs):
            _fill(output, inputs[index % len(inputs)])
    elif call.kind in ("reduce_scatter", "scatter"):
        for output, whole in zip(outputs, inputs[:: len(inputs) // len(outputs)], strict=False):
            _fill(output, whole)
    if (reduction := call.arguments.get("reduce_op")) is not None and _is_sum(reduction):
        for output in outputs:
            if output.dtype != torch.bool:
                output.mul_(gpus)


def _is_sum(reduction: Any) -> bool:
    return bool(reduction.op() == dist.ReduceOp.SUM.value)


def _fill(output: torch.Tensor, source: torch.Tensor) -> None:
    """Repeat or cut the source to fill the output."""
    if not (output.numel() and source.numel()):
        return
    flat = source.reshape(-1)[: output.numel()]
    if flat.untyped_storage() is output.untyped_storage():
        flat = flat.clone()
    repeats, rest = divmod(output.numel(), len(flat))
    if rest or not output.is_contiguous():
        output.copy_(flat.repeat(repeats + 1)[: output.numel()].view(output.shape))
    else:
        output.view(repeats, -1).copy_(flat)
