"""Run the ops of a whole program: on the simulated GPU, on the host, or really on `meta`."""

import functools
import weakref
from typing import Any

import torch

from .._torch import cuda_runtime, eager, simulating
from .memory import Memory
from .ops import MOST_COMPUTED_ELEMENTS, Ops, call_on, reads_values

_META = torch.device("meta")
_ON_ONE_DEVICE = ("mm", "addmm", "bmm", "baddbmm", "convolution", "embedding", "cat")
_Storages = weakref.WeakSet[torch.UntypedStorage]


class ProgramOps(Ops):
    """Ops for code that says "cuda". A large weight has no values, even while it is on the host."""

    def __init__(self) -> None:
        super().__init__(Memory())
        self.memory.has_meta = True
        self._pinned, self._made_here = _Storages(), _Storages()

    def drop_values(self, module: Any, name: str, weight: torch.Tensor | None) -> None:
        """Free the memory of a large new weight on the host. Use it as a registration hook."""
        if weight is None or not _is_plain(weight) or weight.numel() <= MOST_COMPUTED_ELEMENTS:
            return
        storage = weight.untyped_storage()
        if storage in self._made_here and self.memory.values(weight) is not None:
            size = storage.nbytes()
            storage.resize_(0)
            storage.resize_(size)  # whose pages cost nothing until they are written
            self.memory.lose(weight)

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op is torch.ops.aten.is_pinned.default:
            return args[0].untyped_storage() in self._pinned
        with self.computing():
            tensors = list(filter(_is_plain, eager.tensors((args, kwargs))))
            if self._stays_on_meta(kwargs.get("device"), tensors):
                result = op(*args, **kwargs)
                self.memory.placeholders.update(_storages(result))
                if not (op.is_view or torch.Tag.inplace_view in op.tags):
                    self.defer(op, args, kwargs, result)
                return result
            if self.reader.line is None and _needs_one_device(op):
                self._check_devices(op, tensors)
            pins = op is cuda_runtime.PIN_MEMORY.get()
            if pins:
                op, args, kwargs = torch.ops.aten.clone.default, args[:1], {}
            result = super().run(op, args, kwargs)
            on_host = [each for each in eager.tensors(result) if _is_plain(each) and each.is_cpu]
            from_gpu = kwargs.get("non_blocking") and any(map(self.memory.is_on_gpu, tensors))
            if pins or from_gpu or kwargs.get("pin_memory"):
                self._pinned.update(_storages(on_host))
            if not (op.is_view or simulating.written_arguments(op)):
                self._made_here.update(_storages(on_host))
            return result

    def _check_devices(self, op: Any, tensors: list[torch.Tensor]) -> None:
        """Raise as CUDA does. The step would otherwise be priced without the copy that it needs."""
        if any(t.is_cpu and t.ndim and t.numel() for t in tensors) and any(
            map(self.memory.is_on_gpu, tensors)
        ):
            raise RuntimeError(f"{op} expects all tensors on one device, and got cuda:0 and cpu")

    def _stays_on_meta(self, device: torch.device | None, tensors: list[torch.Tensor]) -> bool:
        """Return whether the program itself asks for meta tensors, as it may to build a model.

        Torch's own code names `meta` whenever it means the device of a simulated tensor.
        """
        placeholders = [each.untyped_storage() in self.memory.placeholders for each in tensors]
        if device is None:
            return any(placeholders) and not any(map(self.memory.is_on_gpu, tensors))
        moves_weight = any(isinstance(each, torch.nn.Parameter) and each.is_cpu for each in tensors)
        if device != _META:
            return False
        return moves_weight or any(placeholders) or cuda_runtime.default_device() == _META

    def on_host(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Compute nothing from a weight that has no values, and give the result none either."""
        tensors = list(filter(_is_plain, eager.tensors((args, kwargs))))
        hollow = [each for each in tensors if self.memory.values(each) is None]
        if not hollow and not any(each.is_meta for each in eager.tensors((args, kwargs))):
            return self._on_cpu(op, args, kwargs)
        from_gpu = any(map(self.memory.is_on_gpu, hollow))
        only_allocates = "empty" in eager.op_name(op)
        if not hollow or reads_values(op) or (from_gpu and not only_allocates):
            return super().on_host(op, args, kwargs)
        if written := eager.written(op, args, kwargs):
            for tensor in written:
                self.memory.lose(tensor)
            return written[0] if len(written) == 1 else None
        twins = eager.map_tensors(
            lambda t: t if t.is_meta else self.memory.moved(t), (args, kwargs)
        )
        try:
            shapes = call_on(
                _META, op, twins[0], {k: v for k, v in twins[1].items() if k != "device"}
            )
        except NotImplementedError:  # it has no meta kernel
            return super().on_host(op, args, kwargs)
        return eager.map_tensors(lambda each: self._allocate(each, only_allocates), shapes)

    def _allocate(self, like: torch.Tensor, may_be_written: bool) -> torch.Tensor:
        tensor = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cpu")
        if tensor.numel() <= MOST_COMPUTED_ELEMENTS:
            tensor.zero_()  # numpy and other processes read it as it is
        if not may_be_written:
            self.memory.lose(tensor)
        return tensor


@functools.cache
def _needs_one_device(op: Any) -> bool:
    name = eager.op_name(op)
    return name in _ON_ONE_DEVICE or (torch.Tag.pointwise in op.tags and name != "copy")


def _is_plain(tensor: object) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided  # type: ignore[attr-defined]


def _storages(tensors: object) -> list[torch.UntypedStorage]:
    return [each.untyped_storage() for each in eager.tensors(tensors) if _is_plain(each)]
