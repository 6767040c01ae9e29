"""Try one kernel config after another, and collect what is wrong with each."""

from collections.abc import Callable

import torch

from ..compile import triton_autotuner
from ..values.matching import fail_on


class Attempts:
    """A count of the configs that were checked, and their faults."""

    def __init__(self) -> None:
        self.checked = 0
        self.faults: list[str] = []

    def attempt(self, name: str, check: Callable[[], None]) -> str | None:
        """Run one config's check, and return its fault if any. Raise on a device fault."""
        try:
            check()
        except Exception as error:
            if triton_autotuner.does_not_fit(error):
                return None
            try:
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
            except RuntimeError:
                raise AssertionError(f"{name} caused a device fault: {error}") from error
            self.checked += 1
            return str(error) if isinstance(error, AssertionError) else f"it raised {error!r}"
        self.checked += 1
        return None

    def conclude(self, why_none: str) -> int:
        """Fail if a config was wrong or none was checked. Else return the number checked."""
        __tracebackhide__ = True
        if not self.checked:
            raise AssertionError(f"no candidate was checked: {why_none}")
        fail_on(self.faults, f"{len(self.faults)} of {self.checked} trials are wrong\n")
        return self.checked
