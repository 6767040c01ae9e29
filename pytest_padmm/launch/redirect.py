"""Make a Python process import a checkout's code in place of the working tree's.

A copy of this file is the `sitecustomize` of each process that runs in the checkout, so it imports
only the standard library. It also logs the user's files that are read, and diverts writes to them.
"""

import contextlib
import importlib.machinery
import importlib.util
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from typing import Any

SETTINGS = "checkout.json"  # beside the copy
_WRITING = os.O_WRONLY | os.O_RDWR
_FOLDER_EVENTS = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.rename": 2}  # count of paths
_COMPILER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_NO_INPUT = re.compile(r"/(torchinductor_[^/]*|\.triton|(site|dist)-packages)/")


def _is_within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}{os.sep}".startswith(f"{folder}{os.sep}") for folder in folders)


class _FindSpec:
    """A finder's `find_spec`, with its result changed. A function would be bound as a method."""

    def __init__(self, find: Callable[..., Any], change: Callable[[Any], Any]) -> None:
        self._find, self._change = find, change

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._change(self._find(*args, **kwargs))


class Redirect:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._moves = sorted(settings["moves"].items(), key=lambda move: -len(move[0]))
        self._tree, self._checkout = settings["tree"], settings["checkout"]
        self._unwatched = settings["unwatched"]
        self._log_name, self._seen = settings["reads"], set[str]()

    def install(self) -> None:
        sys.path_hooks.insert(0, self._path_finder)
        sys.path_importer_cache.clear()
        # An editable install may add a finder of its own, and a plain one is found as a copy.
        for finder in sys.meta_path:
            with contextlib.suppress(AttributeError):
                finder.find_spec = _FindSpec(finder.find_spec, self._moved_spec)  # type: ignore[method-assign]
        # As a last resort, for a package that the branch has renamed or moved.
        sys.path += [self._checkout, os.path.join(self._checkout, "src")]
        with contextlib.suppress(OSError):  # a confined script's own children may not write
            self._log = os.open(self._log_name, os.O_WRONLY | os.O_APPEND)
            sys.addaudithook(self._audit)

    def _moved(self, path: str) -> str:
        real = path
        if not _is_within(path, [self._checkout]):  # whose links may lead to the tree
            real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        for old, new in self._moves:
            if _is_within(real, [old]):
                return path if old == new else f"{new}{real[len(old) :]}"
        return path

    def _path_finder(self, entry: str) -> Any:
        real = os.path.realpath(entry)
        if _is_within(os.path.abspath(entry), [self._checkout]) or self._moved(real) == real:
            raise ImportError  # which leaves the entry to the other hooks
        for hook in sys.path_hooks:
            if hook != self._path_finder:
                with contextlib.suppress(ImportError):
                    return hook(self._moved(real))
        return None

    def _moved_spec(self, spec: ModuleSpec | None) -> ModuleSpec | None:
        if not (spec and spec.has_location and spec.origin):
            return spec
        if (origin := self._moved(spec.origin)) == spec.origin:
            return spec
        exists = os.path.exists(origin)
        return importlib.util.spec_from_file_location(spec.name, origin) if exists else None

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            with contextlib.suppress(OSError, ValueError):
                path = os.path.abspath(os.fsdecode(args[0]))
                if args[2] & os.O_TRUNC:  # what it reads there later is its own
                    self._seen.add(path)
                if args[2] & _WRITING:
                    self._unlink_from_tree(path)
                else:
                    self._note_read(path)
        elif event == "subprocess.Popen":
            _pass_on(os.environ if args[3] is None else args[3])
        elif event in _FOLDER_EVENTS:
            for name in args[: _FOLDER_EVENTS[event]]:
                with contextlib.suppress(OSError, ValueError):
                    self._unlink_from_tree(os.path.dirname(os.path.abspath(os.fsdecode(name))))

    def _note_read(self, path: str) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        caches = filter(None, map(os.environ.get, _COMPILER_CACHES))
        if not (_is_within(path, [*self._unwatched, *caches]) or _NO_INPUT.search(path)):
            folder, name = os.path.split(path)
            if os.path.basename(folder) == "__pycache__":
                path = os.path.join(os.path.dirname(folder), f"{name.partition('.')[0]}.py")
            os.write(self._log, os.fsencode(path) + b"\0")

    def _unlink_from_tree(self, path: str) -> None:
        """Replace each link to the tree along a path by a copy, so that a write stays here."""
        if path == self._checkout or not _is_within(path, [self._checkout]):
            return
        self._unlink_from_tree(os.path.dirname(path))
        target = os.path.realpath(path)
        if os.path.islink(path) and _is_within(target, [self._tree]):
            os.unlink(path)
            if os.path.isdir(target):
                os.mkdir(path)
                for name in os.listdir(target):
                    os.symlink(os.path.join(target, name), os.path.join(path, name))
            else:
                shutil.copy2(target, path)


def _pass_on(variables: Any) -> None:
    """Keep this file on the `PYTHONPATH` of a new process, though a test has replaced that."""
    own, paths = os.path.dirname(__file__), variables.get("PYTHONPATH", "")
    if isinstance(paths, str) and not paths.startswith(own):
        with contextlib.suppress(TypeError):  # the mapping is read-only
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [own, paths]))


def _run_hidden_sitecustomize(own_folder: str) -> None:
    others = [entry for entry in sys.path if entry != own_folder]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    with open(os.path.join(os.path.dirname(__file__), SETTINGS), encoding="utf-8") as file:
        Redirect(json.load(file)).install()
    _run_hidden_sitecustomize(os.path.dirname(__file__))
