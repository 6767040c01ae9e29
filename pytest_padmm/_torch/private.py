"""`Private`: find or patch one private name of torch, and say so when it has moved."""

import contextlib
import functools
import importlib.util
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from ..errors import TorchChangedError
from ..rules import releases

Patch = contextlib.AbstractContextManager[Any]
# Every name so far, in the order of its definition.
LISTED: list["Private"] = []


def changed(what: str) -> TorchChangedError:
    return TorchChangedError(
        f"{what} in torch {torch.__version__}, so pytest-padmm cannot observe Inductor; "
        f"it supports {releases.SUPPORTED}"
    )


@dataclass(frozen=True)
class Private:
    """The object at `module:attribute.attribute`, which is looked up anew at each use."""

    path: str
    since: releases.Series = releases.OLDEST
    before: releases.Series | None = None  # the first release without it
    cuda_only: bool = False  # whether a CPU-only build lacks it

    def __post_init__(self) -> None:
        LISTED.append(self)

    def __str__(self) -> str:
        return self.path.replace(":", ".").rstrip(".")

    @functools.cached_property
    def is_expected(self) -> bool:
        """True if the installed torch or Triton should have the name."""
        series = releases.series(torch.__version__)
        in_range = series >= self.since and not (self.before and series >= self.before)
        package = self.path.partition(":")[0].partition(".")[0]
        built = bool(torch.version.cuda) or not self.cuda_only
        return in_range and built and importlib.util.find_spec(package) is not None

    @property
    def exists(self) -> bool:
        try:
            self.get()
        except TorchChangedError:
            return False
        return True

    @property
    def _is_absent(self) -> bool:
        """True if the name is optional and this torch lacks it."""
        in_every_release = (self.since, self.before) == (releases.OLDEST, None)
        return not (in_every_release and self.is_expected) and not self.exists

    def get(self) -> Any:
        try:
            return _resolved(self.path)
        except (ImportError, AttributeError) as error:
            raise changed(f"{self} does not exist") from error

    def replace(self, value: object) -> Patch:
        """Patch the name. Do nothing if it is optional and this torch lacks it."""
        if self._is_absent:
            return contextlib.nullcontext()
        self.get()
        return mock.patch.object(self._owner, self.name, value)

    def wrap(self, wrapper: Callable[..., Any], static: bool = False) -> Patch:
        """Send calls of a function or method to `wrapper`, with the real one as first argument."""
        if self._is_absent:
            return contextlib.nullcontext()
        real = self.get()

        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(real, *args, **kwargs)

        return self.replace(staticmethod(wrapped) if static else wrapped)

    def wrap_uncompiled(self, wrapper: Callable[..., Any]) -> Patch:
        """Wrap a function that runs between graphs. Dynamo does not trace the wrapper."""
        return self.replace(_uncompiled(self.get(), wrapper))

    def force(self, value: object) -> Patch:
        """Override a config entry, even where an environment variable forces it."""
        self.get()
        entry = getattr(self._owner, "_config", {}).get(self.name)
        if not hasattr(entry, "env_value_force"):
            raise changed(f"env_value_force does not exist for {self}")
        return mock.patch.object(entry, "env_value_force", value)

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.partition(":")[2].rpartition(".")[2]

    @property
    def _owner(self) -> Any:
        return _resolved(self.path.removesuffix(self.name).removesuffix("."))


def _resolved(path: str) -> Any:
    """Look up `module:attribute`. `pkgutil.resolve_name` is too slow for a patch on each call."""
    module, look_up = _parsed(path)
    return look_up(sys.modules.get(module) or importlib.import_module(module))


@functools.cache
def _parsed(path: str) -> tuple[str, Callable[[Any], Any]]:
    module, _, names = path.partition(":")
    return module, operator.attrgetter(names) if names else lambda found: found


def members(owner: str, *names: str) -> dict[str, Private]:
    """Several attributes of one `module:` or `module:Class.`, by their names."""
    return {name: Private(owner + name) for name in names}


@contextlib.contextmanager
def together(*patches: Patch) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield


def wrap_public(owner: Any, name: str, wrapper: Callable[..., Any]) -> Patch:
    """Do as `Private.wrap_uncompiled`, for a public function or method."""
    return mock.patch.object(owner, name, _uncompiled(getattr(owner, name), wrapper))


def _uncompiled(real: Callable[..., Any], wrapper: Callable[..., Any]) -> Any:
    wrapped = functools.wraps(real)(lambda *args, **kwargs: wrapper(real, *args, **kwargs))
    return torch.compiler.disable(wrapped)
