"""Keep `-W error` from failing a test for what torch deprecates within itself."""

import warnings


def tolerate_torch() -> None:
    """It lasts as long as pytest's own filters do, which is for one test or for collection."""
    for category in (DeprecationWarning, FutureWarning, UserWarning):
        applying = (each[0] for each in warnings.filters if _covers(each, category))
        if next(applying, None) == "error":
            warnings.filterwarnings("default", category=category, module=r"(torch|triton)(\.|$)")


def _covers(entry: tuple[str, object, type[Warning], object, int], category: type[Warning]) -> bool:
    _, message, covered, module, _ = entry
    return not (message or module) and issubclass(category, covered)
