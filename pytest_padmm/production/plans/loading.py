"""Read a plan, and warn if it was measured elsewhere."""

import os
import warnings
from pathlib import Path

import torch

from ...errors import PlanWarning
from . import plan_file


def read_plan(file: str | os.PathLike[str]) -> plan_file.Plan:
    plan = plan_file.read(Path(file))
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    series = (version.split(".")[:2] for version in (plan.torch, torch.__version__))
    differences = {
        f"on {plan.gpu}, and this machine has {gpu}": gpu != plan.gpu,
        f"with torch {plan.torch}, and this is {torch.__version__}": next(series) != next(series),
    }
    for text, differs in differences.items():
        if differs:
            warnings.warn(f"{file} was measured {text}: audit again here", PlanWarning, 3)
    return plan
