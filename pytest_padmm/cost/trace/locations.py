"""The module path and the source line of a graph's node, or of the running Python code."""

import re
import sys
import traceback
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from ...source_lines import portable_lines, printed_frames

# A variable of the traced frame, other than the function that a run wraps.
_VARIABLE = re.compile(r"L\['(?:kw)?args'\]\[.*?\]|L\['(?!fn')\w+'\]")
# How a `forward` that was set on an instance, as accelerate does, reaches its own module.
_BACK_TO_SELF = re.compile(
    r"\.\w*forward(?:\.__closure__\[\d+\]\.cell_contents|\.args\[\d+\]|\.__self__|\.func)+"
)
_WRITES_BACK = re.compile(r"copy_?\.|scatter")
_KEY = re.compile(r"""(?:\._modules|\.__dict__\['_modules'\])?\[['"]?([^\]'"]*)['"]?\]""")
_Names = weakref.WeakKeyDictionary[torch.nn.Module, str | None]  # None outside the root


class SourceLocation(NamedTuple):
    module: str = ""
    source: str = ""


def joined(*paths: str) -> str:
    return ".".join(filter(None, paths))


class SourceLocator:
    """A finder of source lines and module paths. A path is as in the root's `named_modules`."""

    def __init__(self) -> None:
        self._module_of: dict[str, str] = {}  # by trace
        self._source_of: dict[str, str] = {}
        self.met_recurrent_layer = False  # with CPU tensors, which get a loop and not cuDNN's op
        self._writes: dict[int, tuple[Any, Any]] = {}  # a node's meta, and the one to locate it by
        self._names = weakref.WeakKeyDictionary[torch.nn.Module, _Names]()  # by root
        self._paths = weakref.WeakKeyDictionary[torch.nn.Module, str]()  # at its last call

    def of_node(self, meta: Mapping[str, Any]) -> SourceLocation:
        """Locate a node. Its module path is relative to the module that its graph was traced in.

        A rewritten node, or a sum of gradients, has only its trace. It goes to the module of the
        last node that had the same.
        """
        meta = self._writes.get(id(meta), (meta, meta))[1]
        trace = _trace(meta)
        if modules := meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack"):
            self._module_of[trace] = _path([source for source, _ in modules.values()])
        elif not trace:
            return SourceLocation()
        if trace not in self._source_of:
            lines = portable_lines(printed_frames(trace))
            self._source_of[trace] = lines[-1] if lines else ""
        return SourceLocation(self._module_of.get(trace, ""), self._source_of[trace])

    def learn(self, nodes: Iterable[torch.fx.Node]) -> None:
        """Note the module of each line, since a view may be the line's only node that kept it."""
        for node in nodes:
            if _trace(node.meta) not in self._module_of:
                self.of_node(node.meta)
            if not _trace(node.meta) and _WRITES_BACK.search(str(node.target)):
                self._note_write(node)

    def _note_write(self, node: torch.fx.Node) -> None:
        """Give the copy that ends an in-place write the line of that write, as it has none."""
        metas = (each.meta for each in reversed(node.all_input_nodes) if each.op != "placeholder")
        known = (self._writes.get(id(each), (each, each))[1] for each in metas)
        if written := next(filter(_trace, known), None):
            self._writes[id(node.meta)] = node.meta, written

    def here(self, innermost: object = None, is_recomputed: bool = False) -> SourceLocation:
        """Locate the running code. A recomputed module keeps the path of its forward pass."""
        # With this frame, the list would be a cycle that keeps the callers' tensors alive.
        frames = list(traceback.walk_stack(sys._getframe(1)))
        owners = (f.f_locals.get("self") for f, _ in frames if "self" in f.f_code.co_varnames)
        modules = [each for each in (innermost, *owners) if isinstance(each, torch.nn.Module)]
        if modules and isinstance(modules[0], torch.nn.RNNBase):
            self.met_recurrent_layer |= next(modules[0].parameters()).is_cpu
        lines = portable_lines((frame.f_code.co_filename, line) for frame, line in frames)
        if modules and not is_recomputed:
            self._paths[modules[0]] = self._within(modules)
        path = self._paths.get(modules[0], "") if modules else ""
        return SourceLocation(path, lines[0] if lines else "")

    def _within(self, modules: list[torch.nn.Module]) -> str:
        """Return the path of the innermost module that the outermost one holds."""
        root = modules[-1]
        names = self._names.get(root)
        if names is None or not all(each in names for each in modules):  # it may have gained layers
            names = self._names[root] = _Names(dict.fromkeys(modules))
            names.update({each: name for name, each in root.named_modules()})
        path = next(name for each in modules if (name := names[each]) is not None)
        return re.sub(r"_orig_mod\b\.?", "", path).rstrip(".")


def _trace(meta: Mapping[str, Any]) -> str:
    """Return a node's stack trace, without the remark that follows a sum of gradients."""
    trace: str = meta.get("stack_trace") or ""
    return trace.partition("\nGradient addition")[0].rstrip()


def _path(sources: list[str]) -> str:
    """Return the path of the innermost module that has one."""
    paths = (_below_root(sources[:end]) for end in range(len(sources), 0, -1))
    return next(filter(None, paths), "")


def _below_root(sources: list[str]) -> str:
    """Turn the expression by which Dynamo reached a module into its path below the root."""
    own = sources[-1]
    variable = _VARIABLE.match(own)
    root = next(each for each in sources if own.startswith(each))
    root = variable[0] if variable and "__closure__" not in root else root
    return _KEY.sub(r".\1", _BACK_TO_SELF.sub("", own.removeprefix(root))).strip(".")
