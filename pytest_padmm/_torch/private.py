"""Find and patch private names of torch, and say which one has moved."""

import contextlib
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from ..errors import TorchChangedError
from ..rules import releases

Patch = contextlib.AbstractContextManager[Any]


def changed(what: str) -> TorchChangedError:
    return TorchChangedError(
        f"{what} in torch {torch.__version__}, so pytest-padmm cannot observe Inductor; "
        f"it supports {releases.SUPPORTED}"
    )


def find(name: str) -> Any:
    """The object called `module:attribute.attribute`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise changed(f"{name.replace(':', '.')} does not exist") from error


def exists(name: str) -> bool:
    """For a name that only some of the supported versions have."""
    try:
        find(name)
    except TorchChangedError:
        return False
    return True


def replace(name: str, value: object) -> Patch:
    find(name)
    module, _, path = name.partition(":")
    owner, _, attribute = path.rpartition(".")
    return mock.patch.object(find(f"{module}:{owner}"), attribute, value)


def wrap(name: str, wrapper: Callable[..., Any], static: bool = False) -> Patch:
    """Send calls of a function or method to `wrapper`, with the real one as first argument."""
    real = find(name)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(real, *args, **kwargs)

    return replace(name, staticmethod(wrapped) if static else wrapped)


def force_setting(module: str, key: str, value: object) -> Patch:
    """Override a config entry, even where an environment variable forces it."""
    find(f"{module}:{key}")
    entry = find(f"{module}:_config")[key]
    if not hasattr(entry, "env_value_force"):
        raise changed(f"{module}._config[{key!r}].env_value_force does not exist")
    return mock.patch.object(entry, "env_value_force", value)


@contextlib.contextmanager
def together(*patches: Patch) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield
