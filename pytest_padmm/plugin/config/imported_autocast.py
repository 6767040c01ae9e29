"""Keep `@torch.autocast("cuda")` enabled in the modules that are imported with the tests.

With no GPU, torch disables an autocast when it is constructed, and forgets that it was enabled.
"""

import contextlib
from collections.abc import Iterator

from ...errors import TorchChangedError
from ...imports import after_import


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """Patch autocast once torch is imported. A test module may set torch's variables first."""
    with contextlib.ExitStack() as stack:

        def patch(torch: object) -> None:
            from ...rules.gpus import GPUS

            with contextlib.suppress(TorchChangedError):  # which the first test reports
                from ...simulate import autocast

                stack.enter_context(autocast.made_as_on(GPUS["sm_90"]))

        with after_import("torch", patch):
            yield
