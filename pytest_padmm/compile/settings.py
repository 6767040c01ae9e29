"""Check a test's Inductor settings, and keep them for later compiles."""

import difflib
from collections.abc import Mapping
from typing import Any

from .._torch import compiling


class Settings:
    """The settings that a test asked for, over the config that was in force at that time."""

    def __init__(self, asked: Mapping[str, Any], mode: str | None, dynamic: bool | None) -> None:
        self._config = compiling.CONFIG.get()
        self._at_start = self._config.get_config_copy()
        for key, value in asked.items():
            if key not in self._at_start:
                close = difflib.get_close_matches(key, self._at_start, n=1)
                hint = f"; did you mean {close[0]!r}?" if close else ""
                raise ValueError(f"Inductor has no setting {key!r}{hint}")
            if self._config.get_type(key) is bool and value not in (True, False):
                raise TypeError(f"Inductor's setting {key!r} takes True or False, got {value!r}")
        from_mode = compiling.MODE_OPTIONS.get()(mode or "default", dynamic)
        self.asked = {**from_mode, **asked}

    def __getitem__(self, key: str) -> Any:
        return self.asked.get(key, self._at_start[key])

    def patches(self) -> dict[str, Any]:
        """Return the changes to the current config that the next compile needs."""
        now = self._config.get_config_copy()
        # A copied object, such as a custom pass, never equals its original.
        drifted = {
            key: value
            for key, value in self._at_start.items()
            if isinstance(value, (bool, int, float, str, dict, type(None))) and now[key] != value
        }
        # These are forced off meanwhile, and undoing a patch would make that their own value.
        return {k: v for k, v in (drifted | self.asked).items() if k not in compiling.GRAPH_CACHES}
