"""Run one op of the simulated GPU: on the CPU where there are values, and else on meta tensors."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._torch import eager, private, simulating
from ..errors import CannotTell
from . import deferring, guesses
from .cpu_kernels import CpuKernels
from .memory import Memory
from .reads import Reader

aten = torch.ops.aten
# Beside meta tensors, a result with more elements is computed only if it is read.
MOST_COMPUTED_ELEMENTS = 1 << 18
# An op that has no meta kernel is computed on the CPU, unless an argument has more elements.
_MOST_ELEMENTS_WITHOUT_META = 1 << 26
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_DTYPE_ERROR = re.compile("scalar type|dtype")
_MASKS = (torch.bool, torch.uint8)
_SLICES = {aten.slice.Tensor: 1, aten.slice_backward.default: 2}  # with the position of `dim`
_CPU, _META = torch.device("cpu"), torch.device("meta")


class Ops:
    """The simulated GPU's ops."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.reader = memory, Reader(memory, self._note_guess)
        self.guesses: dict[str, None] = {}  # what was assumed for values that do not exist
        self.last_read: str | None = None  # the line that last got values which may be wrong
        self.on_guess: Callable[[str], None] = lambda guess: None
        self.sizes_found: dict[Any, int] = {}
        self.is_closed = False
        self._thread = threading.local()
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

    @contextlib.contextmanager
    def finding_sizes(self, found: dict[Any, int]) -> Iterator[None]:
        """Fill `found` with the sizes that depend on values in a graph's run, by their symbols."""
        before, self.sizes_found = self.sizes_found, found
        try:
            yield
        finally:
            self.sizes_found = before

    def _note_guess(self, guess: str, line: str) -> None:
        self.guesses[guess.format(line)] = None
        self.on_guess(guess.format(line))
        if guess not in (guesses.CHECK_PASSES, guesses.FINITE):
            self.last_read = line

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op.namespace == "streams":  # nothing runs beside the host, so nothing is waited for
            return None
        if op in _SLICES and self.reader.guessed_integers:
            args = self._between_offsets(op, args)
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
        return self._on_cpu(op, *eager.map_tensors(self.reader.values, (args, kwargs)))

    def defer(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Leave an op that ran on meta tensors to be computed if its result is read."""
        deferral = deferring.Deferral(self.memory, op, args, kwargs)
        deferral.defer(result, functools.partial(call_on, _CPU))

    def _between_offsets(self, op: Any, args: Any) -> Any:
        """Give an even part to a slice from one unknown offset to another, which both read as 1."""
        at = _SLICES[op]
        if tuple(args[at + 1 : at + 3]) != (1, 1):
            return args
        sizes = args[0].shape if op is aten.slice.Tensor else args[1]
        parts = max(self.reader.guessed_integers - 1, 1)
        self.reader.note([guesses.EVEN_PARTS])
        return (*args[: at + 1], 0, max(sizes[args[at]] // parts, 1), *args[at + 3 :])

    def _share_evenly(self, a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> None:
        """Make all groups one size, for a Python loop over them in the backward pass."""
        if ends.is_meta and ends.ndim == 1 and self.memory.known_values(ends) is None:
            total = b.shape[-1] if a.ndim == 3 else a.shape[b.ndim == 2]
            even = torch.arange(1, len(ends) + 1, device=_CPU) * total // max(len(ends), 1)
            self.memory.assume(ends, even, [guesses.EVEN])
            self.reader.note([guesses.EVEN])

    def _nonzero(self, mask: torch.Tensor) -> torch.Tensor:
        """Return the indices that a mask selects, as a meta tensor."""
        if read := self.reader.selection(mask):
            return self._moved(read.values.nonzero(), read.guesses)
        shape = mask.shape
        indices = torch.empty(shape.numel(), len(shape), dtype=torch.int64, device=_META)
        everything = guesses.Substitute(
            lambda: torch.ones(shape, dtype=torch.bool, device=_CPU).nonzero(), guesses.KEEPS_ALL
        )
        if indices.numel() <= deferring.MOST_DEFERRED_ELEMENTS:
            self.memory.defer(indices, deferring.outright(indices, everything))
        return indices

    def _moved(self, values: torch.Tensor, assumed: frozenset[str]) -> torch.Tensor:
        moved = self.memory.moved(values)
        if assumed:
            self.memory.assume(moved, values, assumed)
        return moved

    def _selected(self, op: Any, args: Any) -> torch.Tensor | None:
        """Run an op that selects by a mask, with no values but the mask's."""
        if op is aten.nonzero.default:
            return self._nonzero(args[0])
        if op is aten.masked_select.default:
            tensor, mask = (torch.atleast_1d(each) for each in torch.broadcast_tensors(*args))
            op, args = aten.index.Tensor, (tensor, [mask])
        if op is not aten.index.Tensor or not any(map(_is_mask, args[1])):
            return None
        indices: list[torch.Tensor | None] = []
        for index in args[1]:
            if not _is_mask(index):
                indices.append(index)
                continue
            if index.shape != args[0].shape[len(indices) :][: index.ndim]:
                raise IndexError(
                    f"a mask of shape {list(index.shape)} does not fit dimension {len(indices)} "
                    f"of a tensor of shape {list(args[0].shape)}"
                )
            indices += self._nonzero(index).unbind(1)
        selected: torch.Tensor = self.run(op, (args[0], indices), {})
        return selected

    def _on_gpu(
        self,
        op: Any,
        args: Any,
        kwargs: dict[str, Any],
        tensors: list[torch.Tensor],
        written: list[torch.Tensor],
    ) -> Any:
        if (selected := self._selected(op, args)) is not None:
            return selected
        if any(each.layout != torch.strided and not each.is_meta for each in tensors):
            raise CannotTell(f"what the sparse tensor at {self.reader.here()} costs on a GPU")
        twins = {id(t): t if t.is_meta else self.memory.moved(t) for t in tensors}
        on_meta = eager.map_tensors(lambda tensor: twins[id(tensor)], (args, kwargs))
        try:
            result = call_on(_META, op, *on_meta)
        except (NotImplementedError, RuntimeError) as error:
            if isinstance(error, NotImplementedError) and written and eager.returns_nothing(op):
                for tensor in written:  # as a fused optimizer does, and no size depends on them
                    self.memory.lose(tensor)
                return None
            if "CPU int64 tensor" in str(error):  # the lengths of packed sequences stay on the host
                return op(*args, **kwargs)
            if not (_needs_values(op, error) or _only_the_cpu_can(op, error, tensors)):
                raise
            return self._from_values(op, args, kwargs, tensors)
        originals = {id(twins[id(tensor)]): tensor for tensor in written}
        result = eager.map_tensors(lambda tensor: originals.get(id(tensor), tensor), result)

        results = list(eager.tensors(result))
        known = all(self.memory.values(tensor) is not None for tensor in tensors)
        if not known or any(each.numel() > MOST_COMPUTED_ELEMENTS for each in results + written):
            self.defer(op, args, kwargs, result)
            return result
        try:
            values = self._on_cpu(op, *eager.map_tensors(self.memory.values, on_meta))
        except (CannotTell, RuntimeError) as error:
            # The CPU refuses some mixes of dtypes that a GPU takes, as in a norm's backward pass.
            if isinstance(error, RuntimeError) and not _DTYPE_ERROR.search(str(error)):
                raise
            for tensor in written:
                self.memory.lose(tensor)
        else:
            inputs = {id(each) for each in (*tensors, *twins.values())}
            for tensor, computed in zip(results, eager.tensors(values), strict=False):
                if id(tensor) not in inputs and tensor.shape == computed.shape:
                    self.memory.keep(tensor, computed)
        return result

    def _from_values(
        self, op: Any, args: Any, kwargs: dict[str, Any], tensors: list[torch.Tensor]
    ) -> Any:
        """Run an op on the CPU, since the sizes of its results need its arguments' values."""
        given = simulating.named(op, args, kwargs)
        reads = {}
        for at, tensor in enumerate(tensors):
            substitute = None if at else guesses.when_sized_by(eager.op_name(op), given, tensor)
            reads[id(tensor)] = self.reader.read(tensor, substitute)
        assumed = frozenset[str]().union(*(each.guesses for each in reads.values()))
        # A guess is one element that is expanded, which a kernel may read or write past.
        values = eager.map_tensors(lambda t: reads[id(t)].values.contiguous(), (args, kwargs))
        return eager.map_tensors(lambda t: self._moved(t, assumed), self._on_cpu(op, *values))

    def _on_cpu(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            return call_on(_CPU, self._kernels.of(op), args, kwargs)
        except NotImplementedError as error:
            if "backend" not in str(error) and "not implemented for" not in str(error):
                raise
            what = f"what {op} computes at {self.reader.here()}"
            raise CannotTell(f"{what}, since the CPU has no kernel for it") from error


def _is_mask(index: torch.Tensor | None) -> bool:
    return index is not None and index.dtype in _MASKS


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
