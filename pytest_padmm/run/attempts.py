"""Try one kernel config after another, and collect what is wrong with each."""

from collections.abc import Callable

import torch

from ..compile import triton_autotuner
from ..values.matching import fail_on


class Attempts:
    """The outcomes of trying one config after another."""

    def __init__(self) -> None:
        self.checked = 0
        self.faults: list[str] = []

    def attempt(self, name: str, check: Callable[[], None]) -> str | None:
        """What is wrong with a config, if anything. A device fault ends the attempts."""
        try:
            check()
        except Exception as error:
            if triton_autotuner.does_not_fit(error):
                return None
            try:
                _wait_for_the_device()
            except RuntimeError:
                raise AssertionError(f"{name} caused a device fault: {error}") from error
            self.checked += 1
            return f"{error}" if isinstance(error, AssertionError) else f"it raised {error!r}"
        self.checked += 1
        return None

    def conclude(self, nothing: str) -> int:
        __tracebackhide__ = True
        if not self.checked:
            raise AssertionError(f"no candidate was checked: {nothing}")
        fail_on(self.faults, f"{len(self.faults)} of {self.checked} trials are wrong\n")
        return self.checked


def _wait_for_the_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
