"""The errors that are neither a failed assertion nor a bad argument."""

import unittest


class CompileError(RuntimeError):
    """The function under test did not compile, or nothing of it reached Inductor."""


class RecompileLimitError(CompileError):
    """A run compiled one function so often that torch would fall back to eager."""


class ScriptError(RuntimeError):
    """A script raised, ended or ran out of time before its step was warm."""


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


class CannotTell(unittest.SkipTest):
    """The target cannot answer this. `what` names the unknown, and a test runner skips the test."""

    def __init__(self, what: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.target = "the target"

    def __str__(self) -> str:
        return f"{self.target} cannot tell {self.what}"
