"""`pinned`: a backend that follows a plan. It needs neither pytest nor the timer."""

import os
import warnings
from pathlib import Path

import torch

from ..errors import PlanWarning
from ..gate.schema import plans
from ..inductor.pin.backend import Pinned


def pinned(plan_file: str | os.PathLike[str]) -> Pinned:
    """A backend for `torch.compile` that follows an audit's plan."""
    plan = plans.read(Path(plan_file))
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    if gpu != plan.gpu:
        text = f"{plan_file} was measured on {plan.gpu}, and this machine has {gpu}"
        warnings.warn(f"{text}: audit again here", PlanWarning, stacklevel=2)
    return Pinned(plan.choices, str(plan_file))
