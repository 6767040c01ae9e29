"""Find the modules that asked for a GPU while they were imported, before one was simulated."""

import ast
import functools
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from ..source_lines import LIBRARIES, is_user_module, portable_lines

_QUERY = re.compile(
    r"(cuda|accelerator)\W(is_available|device_count|is_bf16_supported)|cuda_available"
)


def lines_that_asked(roots: Iterable[str]) -> list[str]:
    """Return each such `file:line`, in the named modules and the project's own that they import."""
    names, lines = list(dict.fromkeys(roots)), []
    for name in names:
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None) or ""
        if module and file.endswith(".py") and is_user_module(name) and Path(file).is_file():
            tree = _parse(Path(file).read_bytes())
            asking = (call for call in _calls_at_import(tree) if _asks(call, module))
            lines += portable_lines((file, call.lineno) for call in asking)
            if not file.startswith(LIBRARIES):
                names += (each for each in _imports(tree, module) if each not in names)
    return list(dict.fromkeys(lines))


@functools.cache
def _parse(source: bytes) -> ast.Module:
    return ast.parse(source)


def _calls_at_import(node: ast.AST) -> Iterator[ast.Call]:
    """Yield the calls outside function bodies, `__main__` blocks and pytest's marks."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            children = [node.args, *node.decorator_list]
        case ast.If(test) if "__main__" in ast.unparse(test):
            return
        case ast.Lambda():
            return
        case ast.Call(function):
            if "pytest." in ast.unparse(function):
                return
            yield node
    for child in children:
        yield from _calls_at_import(child)


def _asks(call: ast.Call, module: ModuleType) -> bool:
    """Return whether a call is a query, or calls a function of the user's that makes one."""
    name = ast.unparse(call.func)
    called: object = module
    for part in name.split("."):
        called = getattr(called, part, None)
    code = getattr(called, "__code__", None)
    if code and is_user_module(str(called.__module__)):
        name += " " + " ".join(code.co_names)
    return bool(_QUERY.search(name))


def _imports(tree: ast.Module, module: ModuleType) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            relative = "." * node.level + (node.module or "")
            parent = importlib.util.resolve_name(relative, module.__package__)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
