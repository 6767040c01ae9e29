"""Lower a CPU graph as if it were on a GPU, and run it on the CPU.

Autograd never sees a CUDA tensor: each graph is relabelled just before it is lowered.
"""

import copy
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode

from ..._torch import autotuning, compiling, eager
from ...errors import CannotTell
from ...rules.gpus import Gpu
from ...tensors.guards import copy_into
from . import properties

_CUDA = torch.device("cuda", 0)
# Each of these would run something on the GPU.
_WITHOUT_A_GPU = {
    "triton.cudagraphs": False,
    "triton.autotune_at_compile_time": False,
    "autotune_in_subproc": False,
    "benchmark_epilogue_fusion": False,
    "benchmark_fusion": False,
    "max_autotune_report_choices_stats": False,
}
_SymbolicLayout = tuple[
    Sequence[Any], Sequence[Any], torch.dtype
]  # size and stride may be symbolic


class SimulatedGraph:
    """One graph. It computes only while `computing()` is true, and otherwise allocates."""

    def __init__(self, gpu: Gpu, gm: GraphModule, computing: Callable[[], bool]) -> None:
        self._gpu, self._gm, self._computing = gpu, gm, computing
        self._outputs: list[_SymbolicLayout | None] = []
        self._inputs = [node.meta.get("val") for node in gm.graph.find_nodes(op="placeholder")]
        self.guessed_backend = False

    def lower(self, compile_inner: Callable[..., Any], inputs: list[Any], **options: Any) -> Any:
        """Run Inductor's lowering and code generation on the relabelled graph.

        The patches take out each step that would touch the GPU: loading kernels, timing
        candidates, and making constants there. If torch adds such a step, the compile fails for
        want of a driver.
        """
        mode = compiling.DETECT_FAKE_MODE.get()(inputs)

        def on_gpu(tensor: torch.Tensor) -> torch.Tensor:
            with mode:
                storage = torch.empty_strided(
                    tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_CUDA
                )
                offset = tensor.storage_offset()
                return storage.as_strided(tensor.shape, tensor.stride(), offset)

        with (
            properties.pretending(self._gpu),
            compiling.COMPILE_TO_MODULE.wrap(self._generate),
            compiling.CONSTANT_NAME.replace(lambda graph, name, device: name),
            autotuning.PRECOMPILE_CHOICES.replace(lambda *args, **kwargs: dict),
            autotuning.TIME_CHOICES.replace(staticmethod(self._rank)),
            compiling.FOLD_CONSTANT.wrap(_on_cpu),
            autotuning.LOG_CHOICES.replace(staticmethod(lambda *args, **kwargs: None)),
            compiling.PATCH_CONFIG.get()(_WITHOUT_A_GPU),
        ):
            options["cudagraphs"] = compiling.BOXED_BOOL.get()(False)
            relabelled = _relabelled(self._gm, on_gpu)
            compiled = compile_inner(relabelled, eager.map_tensors(on_gpu, inputs), **options)
        if not hasattr(compiled, "current_callable"):  # a graph that computes nothing
            return compiled
        compiled.current_callable = self._call
        return compiled

    def _generate(self, real: Callable[..., Any], graph: Any) -> types.SimpleNamespace:
        """Generate the code, and neither load it nor put it in a cache."""
        graph.codegen()
        graph.cache_key, graph.cache_path, graph.cache_linemap = "simulated", None, []
        self._outputs = [
            (out.get_size(), out.get_stride(), out.get_dtype()) if out.has_tensor_output() else None
            for out in graph.graph_outputs
        ]
        return types.SimpleNamespace(call=self._call)

    def _rank(self, choices: Sequence[Any], *args: Any, **kwargs: Any) -> dict[Any, float]:
        """Stand in for autotuning: the first Triton template wins."""
        template = autotuning.TEMPLATE_CHOICE.get()
        ranked = sorted(choices, key=lambda choice: not isinstance(choice, template))
        self.guessed_backend |= len({isinstance(choice, template) for choice in choices}) > 1
        return {choice: 1.0 + place for place, choice in enumerate(ranked)}

    def _call(self, args: list[Any]) -> list[Any]:
        layouts = [self._evaluated(layout, args) for layout in self._outputs]
        expected = self._gm.graph.output_node().args[0]
        assert isinstance(expected, Sequence)
        pairs = list(zip(layouts, expected, strict=True))
        if self._computing() or any(layout is None and node is not None for layout, node in pairs):
            results = self._gm.forward(*args)
            return [_laid_out(*each) for each in zip(results, layouts, strict=True)]
        return [layout and _allocated(layout) for layout in layouts]

    def _evaluated(self, layout: _SymbolicLayout | None, args: list[Any]) -> _SymbolicLayout | None:
        """A layout in this call's sizes, if they decide it."""
        if layout is None:
            return None
        pairs = list(zip(self._inputs, args, strict=True))
        for fake, real in list(pairs):
            if isinstance(fake, torch.Tensor):
                pairs += zip(fake.shape + fake.stride(), real.shape + real.stride(), strict=True)
        known = {fake.node.expr: real for fake, real in pairs if isinstance(fake, torch.SymInt)}
        try:
            size, stride = (
                [int(n if isinstance(n, int) else n.subs(known)) for n in part]
                for part in layout[:2]
            )
        except TypeError:  # a size that depends on values
            return None
        return size, stride, layout[2]


def _allocated(layout: _SymbolicLayout) -> torch.Tensor:
    return torch.empty_strided(layout[0], layout[1], dtype=layout[2], device="cpu")


def _laid_out(result: Any, layout: _SymbolicLayout | None) -> Any:
    """A result with the strides that the lowered graph gives it."""
    if layout is None or not isinstance(result, torch.Tensor) or list(result.stride()) == layout[1]:
        return result
    laid_out = _allocated(layout)
    copy_into(laid_out, result)
    return laid_out


def _relabelled(gm: GraphModule, on_gpu: Callable[[torch.Tensor], torch.Tensor]) -> GraphModule:
    relabelled = GraphModule(gm, copy.deepcopy(gm.graph))
    relabelled.meta = dict(gm.meta)
    for node in list(relabelled.graph.nodes):
        if "_for_cpu" in str(node.target) or "mkldnn" in str(node.target):
            raise CannotTell(f"how a GPU lowers what the CPU traces as {node.target}")
        attribute = getattr(gm, node.target, None) if node.op == "get_attr" else None
        if isinstance(attribute, GraphModule):
            setattr(relabelled, node.target, _relabelled(attribute, on_gpu))
        elif isinstance(attribute, torch.Tensor):
            continue
        elif node.target is torch.ops.aten.lift_fresh_copy.default:  # real values: copy them over
            with relabelled.graph.inserting_after(node):
                moved = relabelled.graph.call_function(torch.ops.prims.device_put.default)
            node.replace_all_uses_with(moved)
            moved.args, moved.meta["val"] = (node, _CUDA), on_gpu(node.meta["val"])
        else:
            node.args, node.kwargs = torch.fx.node.map_aggregate(
                (node.args, node.kwargs), lambda x: _CUDA if isinstance(x, torch.device) else x
            )
            if "val" in node.meta:
                node.meta["val"] = eager.map_tensors(on_gpu, node.meta["val"])
    relabelled.recompile()
    return relabelled


class _OnCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if str(kwargs.get("device")).startswith("cuda"):
            kwargs["device"] = torch.device("cpu")
        return func(*args, **kwargs)


def _on_cpu(real: Callable[..., Any], *args: Any) -> Any:
    """Constant folding makes real tensors."""
    with _OnCpu():
        return real(*args)
