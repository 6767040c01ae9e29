"""Keep `-W error` from failing a test for what torch deprecates within itself."""

import warnings


def tolerate_torch() -> None:
    """It lasts as long as pytest's own filters do, which is for one test or for collection."""
    for category in (DeprecationWarning, FutureWarning, UserWarning):
        applying = (
            action
            for action, message, covered, module, _ in warnings.filters
            if not (message or module) and issubclass(category, covered)
        )
        if next(applying, None) == "error":
            warnings.filterwarnings("default", category=category, module=r"(torch|triton)(\.|$)")
