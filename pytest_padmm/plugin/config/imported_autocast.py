"""Keep `@torch.autocast("cuda")` enabled in the modules that are imported with the tests.

With no GPU, torch disables an autocast when it is constructed, and forgets that it was enabled.
"""

import contextlib
import importlib.machinery
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ...errors import TorchChangedError


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """Patch autocast once torch is imported. A test module may set torch's variables first."""
    with contextlib.ExitStack() as stack:

        def patch() -> None:
            from ...rules.gpus import GPUS

            with contextlib.suppress(TorchChangedError):  # which the first test reports
                from ...simulate import autocast

                stack.enter_context(autocast.made_as_on(GPUS["sm_90"]))

        if "torch" in sys.modules:
            patch()
        else:
            sys.meta_path.insert(0, finder := _AfterTorch(patch))
            stack.callback(sys.meta_path.remove, finder)
        yield


class _AfterTorch:
    """An import hook that calls `then` right after torch is imported."""

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then

    def find_spec(self, name: str, *args: Any) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name) if name == "torch" else None
        if spec and spec.loader:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), self._then())
        return spec
