"""Walk the private names, so that a new torch tells at once all that has moved."""

import importlib
import pkgutil
from pathlib import Path

from .private import LISTED, Private


def names() -> list[Private]:
    """Return the private names that the installed torch should have."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f".{module.name}", __package__)
    return [name for name in dict.fromkeys(LISTED) if name.is_expected]


def moved() -> list[str]:
    return sorted(str(name) for name in names() if not name.exists)
