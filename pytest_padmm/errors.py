"""The errors that are neither a failed assertion nor a bad argument."""


class CompileError(RuntimeError):
    """The function under test did not compile, or nothing of it reached Inductor."""


class TorchChangedError(RuntimeError):
    """A private name of torch has moved or changed, so decisions cannot be observed."""


class BaselineError(RuntimeError):
    """A baseline file, a report or a plan cannot be read or written."""


class UsageError(ValueError):
    """The `padmm` command was given something that it cannot use."""


class PlanWarning(UserWarning):
    """A plan is for another GPU or torch, or has an entry that matched nothing."""


class AlignWarning(UserWarning):
    """The weight of an aligned layer was quantised or sharded, so the layer runs unpadded."""


class TimingError(RuntimeError):
    """The device's kernel times cannot be read."""


class CannotTell(Exception):
    """The target cannot answer this, so the test is skipped. The text names what is unknown."""
