"""Record the code and the padded strides of one graph while it is lowered."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._torch import compiling, counting, private
from ...matmuls.records import PaddedBuffer, Phase


class Lowering:
    def __init__(self, phase: Phase) -> None:
        self._phase = phase
        self._unpadded: dict[tuple[Any, ...], Sequence[Any]] = {}
        self.code: str | None = None
        self.padded_buffers: tuple[PaddedBuffer, ...] = ()
        self.graph: Any = None  # Inductor's own, with its schedule
        self.in_place: dict[str, str] = {}  # the buffer whose memory each one takes over

    @property
    def considered_padding(self) -> bool:
        return bool(self._unpadded)

    def watching(self) -> private.Patch:
        """Patch stride padding to note the strides before it, and code generation to keep the code.

        A buffer does not remember that it was padded. If torch pads strides elsewhere, none are
        listed, which the stride suites fail on; with no code generated here, the compile raises.
        """
        return private.together(
            compiling.PAD_STRIDES.wrap(self._pad_strides, static=True),
            compiling.CODEGEN.wrap(self._codegen),
            counting.REUSE_BUFFER.wrap(self._reuse_buffer),
        )

    def _reuse_buffer(
        self, real: Callable[..., str], wrapper: Any, old: Any, new: Any, delete_old: bool
    ) -> str:
        self.in_place[new.get_name()] = old.get_name()
        return real(wrapper, old, new, delete_old)

    def _pad_strides(
        self, real: Callable[..., Any], old: Sequence[Any], size: Sequence[Any], dtype: torch.dtype
    ) -> Any:
        new = real(old, size, dtype)
        if list(new) != list(old):
            self._unpadded[tuple(size), tuple(new), dtype] = old
        return new

    def _codegen(self, real: Callable[..., Any], graph: Any) -> Any:
        # Autotuning may generate code for subgraphs; the graph itself finishes last.
        generated = real(graph)
        self.graph, self.code = graph, generated[0].value
        self.padded_buffers = tuple(self._padded(graph))
        return generated

    def _padded(self, graph: Any) -> list[PaddedBuffer]:
        """List the padded buffers that remain, since Inductor also pads strides on trial."""

        def examples(values: Sequence[Any]) -> tuple[int, ...]:
            return tuple(int(graph.sizevars.optimization_hint(value)) for value in values)

        layout_type = compiling.LAYOUT.get()
        found = []
        for buffer in graph.buffers:
            layout = buffer.get_output_spec()
            if not isinstance(layout, layout_type) or buffer.get_name() in graph.removed_buffers:
                continue
            old = self._unpadded.get((tuple(layout.size), tuple(layout.stride), layout.dtype))
            if old is not None:
                size, stride, unpadded = map(examples, (layout.size, layout.stride, old))
                name = buffer.get_name()
                found.append(PaddedBuffer(name, size, stride, unpadded, layout.dtype, self._phase))
        return found
