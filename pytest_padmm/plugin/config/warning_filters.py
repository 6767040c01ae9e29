"""Keep `-W error` from failing a test for warnings that torch's own code raises."""

import warnings


def tolerate_torch() -> None:
    """Turn those errors back into warnings, for the current test or for collection."""
    for category in (DeprecationWarning, FutureWarning, UserWarning):
        applying = (
            action
            for action, message, covered, module, _ in warnings.filters
            if not (message or module) and issubclass(category, covered)
        )
        if next(applying, None) == "error":
            warnings.filterwarnings("default", category=category, module=r"(torch|triton)(\.|$)")
