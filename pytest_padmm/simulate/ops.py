"""Run one op of the simulated GPU: on the CPU where there are values, and else on meta tensors."""

import contextlib
import functools
import re
import threading
import traceback
from collections.abc import Iterator
from typing import Any

import torch

from .._torch import eager, private, simulating
from ..errors import CannotTell
from ..source_lines import user_line
from . import assertions
from .cpu_kernels import CpuKernels
from .memory import Memory

# Beside meta tensors, a result with more elements is not computed.
MOST_ELEMENTS = 1 << 18
# An op that has no meta kernel is computed on the CPU, unless an argument has more elements.
_MOST_ELEMENTS_WITHOUT_META = 1 << 26
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_DTYPE_ERROR = re.compile("scalar type|dtype")
_CPU, _META = torch.device("cpu"), torch.device("meta")


class Ops:
    """The simulated GPU's ops. `guesses` lists what was assumed for values that do not exist."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.guesses: list[str] = []
        self.last_read: str | None = None  # the line at which zeros last stood in for values
        self.is_closed = False
        self._thread = threading.local()
        self.line: str | None = None  # of the graph's node that is running
        self._kernels = CpuKernels()

    @property
    def is_computing(self) -> bool:
        """True inside a kernel, which sees its tensors' real devices."""
        return getattr(self._thread, "is_computing", False)

    def intercepted(self) -> private.Patch:
        def run(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
            return op(*args, **kwargs) if self.is_closed else self.run(op, args, kwargs)

        return simulating.intercept_outside_graphs(run)

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        before, self._thread.is_computing = self.is_computing, True
        try:
            yield
        finally:
            self._thread.is_computing = before

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a tensor's values on the CPU, or zeros. Assume that an assertion holds."""
        values = self.memory.values(tensor)
        if values is not None:
            return values
        line = self.line or here()
        passes = tensor.dtype == torch.bool and tensor.numel() == 1 and assertions.needs_true(line)
        if passes:
            self.guesses.append(f"the check of a meta tensor at {line} to pass")
        else:
            self.guesses.append(f"zeros where {line} reads a meta tensor")
            self.last_read = line
        return torch.full((), passes, dtype=tensor.dtype, device=_CPU).expand(tensor.shape)

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op.namespace == "streams":  # nothing runs beside the host, so nothing is waited for
            return None
        tensors = list(eager.tensors((args, kwargs)))
        if op.is_view or torch.Tag.inplace_view in op.tags or any(map(eager.is_fake, tensors)):
            return op(*args, **kwargs)
        with self.computing():
            if not (self.memory.has_meta or any(tensor.is_meta for tensor in tensors)):
                return self._on_cpu(op, args, kwargs)
            given = simulating.named(op, args, kwargs)
            written = list(eager.tensors([given[k] for k in simulating.written_arguments(op)]))
            if isinstance(given.get("device"), torch.device):
                on_gpu = given["device"].type != "cpu"
            else:
                on_gpu = any(map(self.memory.is_on_gpu, written or tensors))
            if not on_gpu:
                return self.on_host(op, args, kwargs)
            if isinstance(ends := given.get("offs"), torch.Tensor) and "grouped_mm" in str(op):
                self._share_evenly(tensors[0], tensors[1], ends)
            result = self._on_gpu(op, args, kwargs, tensors, written)
            self.memory.note_allocated(eager.tensors(result))
            return result

    def on_host(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self._on_cpu(op, *eager.map_tensors(self.read, (args, kwargs)))

    def _share_evenly(self, a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> None:
        """Make all groups one size. With zeros, a Python loop over them would skip all."""
        if ends.is_meta and ends.ndim == 1 and self.memory.values(ends) is None:
            total = b.shape[-1] if a.ndim == 3 else a.shape[b.ndim == 2]
            even = torch.arange(1, len(ends) + 1, device=_CPU) * total // max(len(ends), 1)
            self.memory.keep(ends, even)
            self.guesses.append(f"the groups at {self.line or here()} to be of one size")

    def _on_gpu(
        self,
        op: Any,
        args: Any,
        kwargs: dict[str, Any],
        tensors: list[torch.Tensor],
        written: list[torch.Tensor],
    ) -> Any:
        twins = {id(t): t if t.is_meta else self.memory.moved(t) for t in tensors}
        args, kwargs = eager.map_tensors(lambda tensor: twins[id(tensor)], (args, kwargs))
        try:
            result = call_on(_META, op, args, kwargs)
        except (NotImplementedError, RuntimeError) as error:
            if not (_needs_values(op, error) or _only_the_cpu_can(op, error, tensors)):
                raise
            values = self._on_cpu(op, *eager.map_tensors(self.read, (args, kwargs)))
            return eager.map_tensors(self.memory.moved, values)

        results = list(eager.tensors(result))
        known = all(self.memory.values(tensor) is not None for tensor in tensors)
        try:
            if not known or any(each.numel() > MOST_ELEMENTS for each in results + written):
                raise CannotTell
            values = self._on_cpu(op, *eager.map_tensors(self.read, (args, kwargs)))
        except (CannotTell, RuntimeError) as error:
            # The CPU refuses some mixes of dtypes that a GPU takes, as in a norm's backward pass.
            if isinstance(error, RuntimeError) and not _DTYPE_ERROR.search(str(error)):
                raise
            for tensor in written:
                self.memory.lose(tensor)
        else:
            inputs = {id(twin) for twin in twins.values()}
            for tensor, computed in zip(results, eager.tensors(values), strict=False):
                if id(tensor) not in inputs and tensor.shape == computed.shape:
                    self.memory.keep(tensor, computed)
        originals = {id(twins[id(tensor)]): tensor for tensor in written}
        return eager.map_tensors(lambda tensor: originals.get(id(tensor), tensor), result)

    def _on_cpu(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            return call_on(_CPU, self._kernels.of(op), args, kwargs)
        except NotImplementedError as error:
            if "backend" not in str(error) and "not implemented for" not in str(error):
                raise
            what = f"what {op} computes at {self.line or here()}"
            raise CannotTell(f"{what}, since the CPU has no kernel for it") from error


def here() -> str:
    """Return the line of the user's code that is running."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
    return user_line(frames[::-1]) or "?"


def reads_values(op: Any) -> bool:
    return not _READS_VALUES.isdisjoint(op.tags)


def _needs_values(op: Any, error: Exception) -> bool:
    """Return whether the op failed on meta tensors because it reads their values."""
    return reads_values(op) or "data-dependent shape" in str(error)


def _only_the_cpu_can(op: Any, error: Exception, tensors: list[torch.Tensor]) -> bool:
    """Return whether an ATen op has no meta kernel, and is small enough to run on the CPU."""
    is_small = all(each.numel() <= _MOST_ELEMENTS_WITHOUT_META for each in tensors)
    return isinstance(error, NotImplementedError) and op.namespace == "aten" and is_small


def call_on(device: torch.device, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call an op with `device` in place of the GPU, and with no pinned memory."""
    moved = functools.partial(_moved, device)
    kwargs = {key: key != "pin_memory" and moved(value) for key, value in kwargs.items()}
    return op(*map(moved, args), **kwargs)


def _moved(device: torch.device, value: Any) -> Any:
    return device if isinstance(value, torch.device) and value.type != "cpu" else value
