"""The module path and the source line of a graph's node, or of the running Python code."""

import functools
import os
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_LIBRARIES = (
    *(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, Path(__file__).parents[1])),
    "<",  # generated code
)
# A variable of the traced frame, other than the function that a run wraps.
_VARIABLE = re.compile(r"L\['(?:kw)?args'\]\[.*?\]|L\['(?!fn')\w+'\]")
_KEY = re.compile(r"""(?:\._modules)?\[['"]?([^\]'"]*)['"]?\]""")


class Spot(NamedTuple):
    module: str = ""
    source: str = ""


def user_lines(frames: Iterable[tuple[str, int | None]]) -> list[str]:
    """The frames outside torch and this package, as `file:line`, in their order."""
    return [
        f"{_short(file, Path.cwd())}:{n}" for file, n in frames if not file.startswith(_LIBRARIES)
    ]


@functools.cache
def _short(file: str, folder: Path) -> str:
    """The same on every machine: a library's file goes by its name alone."""
    path = Path(file)
    ours = path.is_relative_to(folder) and "site-packages" not in path.parts
    return str(path.relative_to(folder)) if ours else path.name


def joined(*paths: str) -> str:
    return ".".join(filter(None, paths))


class Spots:
    """A path starts below the outermost module that is called, as its `named_modules` has it."""

    def __init__(self) -> None:
        self._by_trace: dict[str, Spot] = {}
        self._names: dict[torch.nn.Module, dict[int, str]] = {}

    def of_node(self, meta: Mapping[str, Any]) -> Spot:
        """Its path goes on from that of the module whose code its graph was traced from."""
        trace = meta.get("stack_trace") or ""
        modules = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack")
        if trace not in self._by_trace:
            lines = user_lines((file, int(line)) for file, line in _FRAME.findall(trace))
            self._by_trace[trace] = Spot("", lines[-1] if lines else "")
        # A rewritten node of a backward graph has only its trace, which a forward node had too.
        if modules:
            path = _path([source for source, _ in modules.values()])
            self._by_trace[trace] = self._by_trace[trace]._replace(module=path)
        return self._by_trace[trace] if trace or modules else Spot()

    def here(self, innermost: object = None) -> Spot:
        frames = list(traceback.walk_stack(sys._getframe()))
        owners = (f.f_locals.get("self") for f, _ in frames if "self" in f.f_code.co_varnames)
        modules = [each for each in (innermost, *owners) if isinstance(each, torch.nn.Module)]
        lines = user_lines((frame.f_code.co_filename, line) for frame, line in frames)
        return Spot(self._within(modules) if modules else "", lines[0] if lines else "")

    def _within(self, modules: list[torch.nn.Module]) -> str:
        root = modules[-1]
        if root not in self._names:
            self._names[root] = {id(each): name for name, each in root.named_modules()}
        names = self._names[root]
        path = next(names[id(each)] for each in modules if id(each) in names)
        return re.sub(r"_orig_mod\b\.?", "", path).rstrip(".")

    def forget(self) -> None:
        """Let go of the user's modules."""
        self._names.clear()


def _path(sources: list[str]) -> str:
    """Dynamo names each module by the expression that reached it."""
    own = sources[-1]
    variable = _VARIABLE.match(own)
    root = next(each for each in sources if own.startswith(each))
    root = variable[0] if variable and "__closure__" not in root else root
    return _KEY.sub(r".\1", own.removeprefix(root)).strip(".")
