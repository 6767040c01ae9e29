"""Search Python's live objects, and keep the garbage collector from walking them all."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def collecting_only_new_objects() -> Iterator[None]:
    """Make a block's collections quick. With transformers loaded, a full one is very slow."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def instances(kind: type) -> list[Any]:
    """List every object of exactly this type, even if `gc.freeze` has hidden it."""
    gc.unfreeze()
    return [each for each in gc.get_objects() if type(each) is kind]
