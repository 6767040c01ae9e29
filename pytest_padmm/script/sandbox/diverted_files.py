"""Send Python's changes to the user's files to a mirror of the file system, in a scratch folder.

The script reads back what it wrote, and no longer finds what it deleted.
"""

import builtins
import contextlib
import errno
import functools
import io
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .writable import SHARED_MEMORY

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
MOST_COPIED_BYTES = 1 << 30
_READERS = ("stat", "lstat", "access", "readlink", "chdir", "statvfs")
_EDITORS = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")


class DivertedFiles:
    """`note` is told of each change that is held back, as a verb and a path."""

    def __init__(
        self, mirror: Path, writable: Sequence[Path], note: Callable[[str, str], None]
    ) -> None:
        self._mirror, self._note = str(mirror), note
        self._writable = tuple(f"{path}{os.sep}" for path in writable)
        self._shared_before = tuple(f"{path}{os.sep}" for path in SHARED_MEMORY.glob("*"))
        self._diverted: set[str] = set()  # real paths, each of which stands for all below it
        self._thread = threading.local()

    def install(self) -> None:
        """Patch Python's file functions for the rest of the process."""
        handlers: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(_READERS, self._read),
            "listdir": self._list_names,
            "scandir": self._list_entries,
            **dict.fromkeys(_EDITORS, self._edit),
            **dict.fromkeys(("remove", "unlink", "rmdir"), self._remove),
            **dict.fromkeys(("rename", "replace"), self._rename),
            **dict.fromkeys(("link", "symlink"), self._link),
            "mkdir": self._make_folder,
            "open": self._open_descriptor,
        }
        for name, handler in handlers.items():
            real, patched = getattr(os, name), self._patched(getattr(os, name), handler)
            setattr(os, name, patched)
            for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                supported.update([patched] if real in supported else [])
        io.open = builtins.open = self._patched(builtins.open, self._open)
        shutil.rmtree = self._patched(shutil.rmtree, self._remove)

    def reading(self, function: Callable[..., Any]) -> Any:
        """Wrap a native function whose first argument is a file to read."""
        return self._patched(function, self._read)

    def is_protected(self, path: Any, follow: bool = True) -> bool:
        """Return whether a path is the user's, and not a cache, a device or scratch space."""
        real = f"{self._real(path, follow)}{os.sep}"
        return real.startswith(self._shared_before) or not real.startswith(self._writable)

    def _patched(self, real: Callable[..., Any], handler: Callable[..., Any]) -> Any:
        @functools.wraps(real)
        def patched(*args: Any, **kwargs: Any) -> Any:
            for keyword in ("file", "path", "src", "dst"):
                args += (kwargs.pop(keyword),) if keyword in kwargs else ()
            is_path = args and isinstance(args[0], (str, bytes, os.PathLike))
            is_relative = any(v is not None for k, v in kwargs.items() if k.endswith("dir_fd"))
            if not is_path or is_relative or getattr(self._thread, "is_inside", False):
                return real(*args, **kwargs)
            with self._inside():
                return handler(real, *args, **kwargs)

        return _NoMethod(patched)

    @contextlib.contextmanager
    def _inside(self, is_inside: bool = True) -> Iterator[None]:
        """Let this class's own calls reach the real functions."""
        before, self._thread.is_inside = getattr(self._thread, "is_inside", False), is_inside
        try:
            yield
        finally:
            self._thread.is_inside = before

    def _real(self, path: Any, follow: bool = True) -> str:
        absolute = os.path.abspath(os.fsdecode(path))
        with self._inside():
            if follow:
                return os.path.realpath(absolute)
            folder, name = os.path.split(absolute)
            return os.path.join(os.path.realpath(folder), name)

    def _is_diverted(self, path: str) -> bool:
        while path != os.sep and path not in self._diverted:
            path = os.path.dirname(path)
        return path in self._diverted

    def _seen(self, path: Any) -> Any:
        """Return where the script finds a path now."""
        absolute = os.path.abspath(os.fsdecode(path))
        return self._mirror + absolute if self._is_diverted(absolute) else path

    def _divert(self, path: Any, verb: str) -> str:
        """Return a path's place in the mirror, and send all later uses of the path there."""
        absolute = os.path.abspath(os.fsdecode(path))
        if not self._is_diverted(absolute):
            if not os.path.isdir(self._seen(os.path.dirname(absolute))):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
            os.makedirs(os.path.dirname(self._mirror + absolute), exist_ok=True)
            self._diverted.add(absolute)
            self._note(verb, absolute)
        return self._mirror + absolute

    def _for_writing(self, path: Any, keeps_content: bool) -> Any:
        seen = self._seen(path)
        if not self.is_protected(seen):
            return seen
        original = self._real(seen)
        if seen is not path and not os.path.islink(seen):  # the script's link to a user's folder
            return self._for_writing(original, keeps_content)
        if os.path.exists(original) and not os.path.isfile(original):
            raise PermissionError(errno.EPERM, "padmm keeps scripts from changing it", original)
        copies = keeps_content and os.path.isfile(original)
        if copies and os.path.getsize(original) > MOST_COPIED_BYTES:
            raise PermissionError(errno.EPERM, "it is too large for padmm to divert", original)
        new = self._divert(path, "writing")
        Path(new).unlink(missing_ok=True)
        return shutil.copy(original, new) if copies else new

    def _read(self, real: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        return real(self._seen(path), *args, **kwargs)

    def _list_names(self, real: Callable[..., list[Any]], path: Any) -> list[Any]:
        names = real(self._seen(path))
        return [each for each in names if not self._is_replaced(path, each)] + self._added(
            real, path
        )

    def _list_entries(self, real: Callable[..., Any], path: Any) -> "_Entries":
        with real(self._seen(path)) as entries:
            kept = [each for each in entries if not self._is_replaced(path, each.name)]
        return _Entries(kept + self._added(real, path))

    def _is_replaced(self, folder: Any, name: Any) -> bool:
        """Return whether an entry of a real folder was deleted, or has a twin in the mirror."""
        absolute = os.path.abspath(os.fsdecode(folder))
        path = os.path.join(absolute, os.fsdecode(name))
        return path in self._diverted and not self._is_diverted(absolute)

    def _added(self, list_folder: Callable[..., Any], folder: Any) -> list[Any]:
        """List what the script wrote into a real folder."""
        twin = self._mirror + os.path.abspath(os.fsdecode(folder))
        if not os.path.isdir(twin):
            return []
        found = list_folder(os.fsencode(twin) if isinstance(folder, bytes) else twin)
        return [each for each in found if self._is_replaced(folder, getattr(each, "name", each))]

    def _edit(self, real: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        if os.path.isdir(seen := self._seen(path)) and self.is_protected(seen):
            return self._note("changing", os.path.abspath(path))
        return real(self._for_writing(path, keeps_content=True), *args, **kwargs)

    def _open(
        self, real: Callable[..., Any], path: Any, mode: str = "r", *args: Any, **kw: Any
    ) -> Any:
        if set(mode).isdisjoint("wax+"):
            return real(self._seen(path), mode, *args, **kw)
        if kw.get("opener") and os.path.isdir(self._seen(path)):
            with self._inside(False):  # `tempfile` names a folder, and its opener makes the file
                return real(self._mirror, mode, *args, **kw)
        return real(self._for_writing(path, keeps_content="w" not in mode), mode, *args, **kw)

    def _open_descriptor(
        self, real: Callable[..., int], path: Any, flags: int, *args: Any, **kw: Any
    ) -> int:
        if not flags & WRITE_FLAGS:
            return real(self._seen(path), flags, *args, **kw)
        return real(self._for_writing(path, not flags & os.O_TRUNC), flags, *args, **kw)

    def _make_folder(self, real: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
        real(self._for_creating(path), *args, **kwargs)

    def _link(
        self, real: Callable[..., None], target: Any, path: Any, *args: Any, **kw: Any
    ) -> None:
        """Make a symbolic link in place of a hard one, through which a write would be real."""
        if real.__name__ == "link" and self.is_protected(self._seen(target)):
            return os.symlink(self._real(self._seen(target)), self._for_creating(path))
        return real(self._seen(target), self._for_creating(path), *args, **kw)

    def _for_creating(self, path: Any) -> Any:
        seen = self._seen(path)
        if os.path.lexists(seen):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
        return self._divert(path, "writing") if self.is_protected(seen, follow=False) else seen

    def _remove(self, real: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
        seen = self._seen(path)
        if not (os.path.lexists(seen) and self.is_protected(seen, follow=False)):
            return real(seen, *args, **kwargs)
        return self._hide(self._real(seen, follow=False), "deleting")

    def _hide(self, path: str, verb: str) -> None:
        shutil.rmtree(self._divert(path, verb), ignore_errors=True)

    def _rename(self, real: Callable[..., None], source: Any, target: Any) -> None:
        old, new = self._seen(source), self._seen(target)
        os.lstat(old)
        if self.is_protected(new, follow=False):
            new = self._divert(target, "writing")
        if not self.is_protected(old, follow=False):
            return real(old, new)
        old = self._real(old, follow=False)
        if os.path.isdir(old):  # links stand for the user's files, which may be large
            shutil.copytree(old, new, symlinks=True, copy_function=os.symlink)
        else:
            Path(new).unlink(missing_ok=True)
            os.symlink(old, new)
        return self._hide(old, "renaming")


class _Entries(contextlib.AbstractContextManager["_Entries"]):
    """The result of `os.scandir`."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> "_Entries":
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def close(self, *error: object) -> None:
        pass

    __exit__ = close


class _NoMethod(functools.partial[Any]):
    """A function that, like a built-in one, does not become a method as a class's attribute."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)

    def __get__(self, instance: object, owner: type | None = None) -> "_NoMethod":
        return self
