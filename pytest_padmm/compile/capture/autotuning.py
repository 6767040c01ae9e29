"""Record the candidates that Inductor chooses among for each matmul, or force one."""

import ast
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Node

from ..._torch import autotuning, compiling, private
from ...matmuls import sites
from ...matmuls.nodes import is_matmul, signature, sizes
from ...matmuls.records import Backend, Candidate, Matmul
from ...rules.matmul_ops import MATMUL_OPS

# Which candidate the nth matmul of a graph must take, if any.
Choose = Callable[[int], int | None]
_OPTION = re.compile(r"(\w+)=('[^']*'|[^,]+)")


class Autotuning:
    """The candidates of one graph's matmuls. `timed` says whether the winners are real."""

    def __init__(
        self, nodes: Sequence[Node], matmuls: Sequence[Matmul], choose: Choose, timed: bool
    ) -> None:
        self._matmuls, self._choose, self._timed = matmuls, choose, timed
        self._waiting = {
            index: (sites.site_of(node), signature(node).sizes) for index, node in enumerate(nodes)
        }
        self._candidates: dict[int, tuple[Candidate, ...]] = {}
        self._winners: dict[int, Candidate] = {}
        self._matrices: dict[int, Sequence[Any]] = {}
        self._graph: Any = None

    def watching(self) -> private.Patch:
        """Patch the autotuner's selection, the one place that sees all of a matmul's candidates.

        If torch selects elsewhere, matmuls have no candidates, which their baselines fail on.
        """
        return autotuning.SELECT.wrap(self._select)

    @property
    def matmuls(self) -> tuple[Matmul, ...]:
        return tuple(
            dataclasses.replace(
                matmul,
                candidates=self._candidates.get(index, ()),
                winner=self._winners.get(index),
                lowered_strides=self._strides(index),
            )
            for index, matmul in enumerate(self._matmuls)
        )

    def _strides(self, index: int) -> tuple[tuple[int, ...], ...]:
        """Return the strides of a matmul's matrices, which are final only after lowering."""
        strides = [matrix.maybe_get_stride() for matrix in self._matrices.get(index, ())]
        if None in strides:
            return ()
        return tuple(tuple(map(self._graph.sizevars.optimization_hint, each)) for each in strides)

    def _select(
        self,
        real: Callable[..., Any],
        selector: Any,
        name: str,
        choices: Any,
        operands: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if indices := self._claim(name, operands):
            for narrow in selector.preprocessing_fns:
                choices = narrow(choices)
            self._candidates |= dict.fromkeys(indices, tuple(map(_describe, choices)))
            forced = [each for each in map(self._choose, indices) if each is not None]
            if choices and forced:
                choices = [choices[min(max(forced), len(choices) - 1)]]
            for choice in choices if self._timed or len(choices) == 1 else ():
                self._note_when_taken(indices, choice)
        return real(selector, name, choices, operands, *args, **kwargs)

    def _claim(self, name: str, operands: Sequence[Any]) -> list[int]:
        """Find the matmuls being lowered: by their tags, or by size if a rewrite lost the tags."""
        graph = compiling.VIRTUALIZED.get().graph
        self._graph = self._graph or graph
        node = graph.current_node
        site = sites.site_of(node) if is_matmul(node) else None
        claimed = []
        for first in _left_operands(name):
            left, right = operands[first : first + 2]
            hint = graph.sizevars.optimization_hint
            lowered = sizes(left.get_dtype(), *([*map(hint, x.get_size())] for x in (left, right)))
            found = [index for index, known in self._waiting.items() if known[0] is site]
            if graph is self._graph:  # and not a candidate's own subgraph
                found += (index for index, known in self._waiting.items() if known[1] == lowered)
            for index in found[:1]:
                claimed.append(index)
                self._matrices[index] = (left, right)
                del self._waiting[index]
        return claimed

    def _note_when_taken(self, indices: list[int], choice: Any) -> None:
        """Note a choice as the winner when its code is asked for. The last one asked wins."""

        def noting(real: Callable[[], Any]) -> Callable[[], Any]:
            def taken() -> Any:
                self._winners |= dict.fromkeys(indices, _describe(choice))
                return real()

            return taken

        for method in ("output_node", "get_make_kernel_render"):
            if hasattr(choice, method):
                setattr(choice, method, noting(getattr(choice, method)))


def _left_operands(name: str) -> list[int]:
    """Return where each matmul's left matrix is among the operands of a selection."""
    if name == "mm_plus_mm":
        return [0, 2]
    return [MATMUL_OPS[name].left] if name in MATMUL_OPS else []


def _describe(choice: Any) -> Candidate:
    if isinstance(choice, autotuning.ATEN_CHOICE.get()):
        return Candidate("aten", choice.name)
    name = re.sub(r"^triton_|_\d+$", "", choice.name)
    options = {key: _value(text) for key, text in _OPTION.findall(choice.description)}
    if not isinstance(choice, autotuning.TEMPLATE_CHOICE.get()):
        return Candidate("other", name)
    backend: Backend = "persistent" if "NUM_SMS" in options else "template"
    x, y, z = map(int, choice.bmreq.extra_args[-3:])
    take = options.pop
    return Candidate(
        backend,
        name,
        tile=(take("BLOCK_M", 0), take("BLOCK_K", 0), take("BLOCK_N", 0)),
        stages=take("num_stages"),
        warps=take("num_warps"),
        even_k=take("EVEN_K", None),
        allow_tf32=take("ALLOW_TF32", None),
        accumulator=take("ACC_TYPE", "").removeprefix("tl.") or None,
        grid=(x, y, z),
        options=options,
    )


def _value(text: str) -> Any:
    """Parse an option's value, which may be quoted, as `'False'` is."""
    try:
        return ast.literal_eval(text.strip("'"))
    except (ValueError, SyntaxError):
        return text.strip("'")
