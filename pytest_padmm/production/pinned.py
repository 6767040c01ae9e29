"""`pinned`: a backend that follows a plan. It needs neither pytest nor the timer."""

import os

from ..inductor.pin.backend import Pinned
from .plan_file import read_plan


def pinned(plan_file: str | os.PathLike[str]) -> Pinned:
    """A backend for `torch.compile` that follows an audit's plan."""
    return Pinned(read_plan(plan_file).choices, str(plan_file))
