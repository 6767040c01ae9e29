"""The changes to a compile that may avoid a wrong value, from the narrowest to the widest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..compiled import Compiled

_DISABLED = "disabled_passes"
_MAX_PASSES = 40


@dataclass(frozen=True)
class Workaround:
    """Different Inductor settings, or a different backend."""

    name: str
    config: Mapping[str, Any] = field(default_factory=dict)
    backend: str | None = None

    @property
    def setting(self) -> str:
        """The keyword argument to pass to `torch.compile`."""
        return f"backend={self.backend!r}" if self.backend else f"options={dict(self.config)!r}"


SHAPE_PADDING = Workaround("switching shape padding off", {"shape_padding": False})
BACKENDS = (
    Workaround("leaving Inductor out", backend="aot_eager"),
    Workaround("leaving Inductor and AOTAutograd out", backend="eager"),
)


def applicable(run: Compiled, passes: Sequence[str]) -> list[Workaround]:
    """List the workarounds that would alter this run. `passes` are those that changed it."""
    settings = run.compiler.settings
    differing = (
        Workaround(each.name, {k: v for k, v in each.config.items() if settings[k] != v})
        for each in _candidates(run, passes)
    )
    return [each for each in differing if each.config]


def _candidates(run: Compiled, passes: Sequence[str]) -> Iterator[Workaround]:
    def off(name: str, *keys: str) -> Workaround:
        return Workaround(f"switching {name} off", dict.fromkeys(keys, False))

    code = "\n".join(graph.code for graph in run.graphs)
    if any(matmul.padded for matmul in run.matmuls):
        yield SHAPE_PADDING
    if run.considered_stride_padding:
        yield off("stride padding", "comprehensive_padding")
    if "conv" in code:
        yield off("layout optimization", "layout_optimization", "force_layout_optimization")
    yield off("CUDA graphs", "triton.cudagraphs")
    yield off("matmul templates", "max_autotune", "max_autotune_gemm")
    if "float16" in code.lower():
        yield Workaround("keeping eager's precision casts", {"emulate_precision_casts": True})
    for name in passes[:_MAX_PASSES]:
        disabled = _join_lists(run.compiler.settings[_DISABLED], name)
        yield Workaround(f"switching the pass {name} off", {_DISABLED: disabled})
    yield off("pattern matching", "pattern_matcher")
    for stage in ("pre_grad", "joint_graph", "post_grad"):
        yield off(f"the {stage} passes", f"use_{stage}_passes")
    yield Workaround("switching fusion off", {"max_fusion_size": 1, "epilogue_fusion": False})
    yield off("the reuse of buffers", "allow_buffer_reuse", "inplace_buffers")
    yield off("split reductions", "split_reductions")


def combine(workarounds: Sequence[Workaround]) -> Workaround:
    config: dict[str, Any] = {}
    for each in workarounds:
        disabled = _join_lists(config.get(_DISABLED, ""), each.config.get(_DISABLED, ""))
        config |= each.config
        if disabled:
            config[_DISABLED] = disabled
    return Workaround(", with ".join(each.name for each in workarounds), config)


def _join_lists(*lists: str) -> str:
    names = (name for each in lists for name in each.split(","))
    return ",".join(dict.fromkeys(filter(None, names)))
