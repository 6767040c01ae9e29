"""Replace one of torch's built-in classes, whose constructor and methods cannot be patched."""

from collections.abc import Callable
from typing import Any


def stand_in_class(real: type, make: Callable[..., Any]) -> Any:
    """Return a class that calls `make` for its instances, and is `real` in every other way."""

    class Forwarding(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, real)

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

    return Forwarding(real.__name__, (), {"__module__": real.__module__})
