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
    differences = []
    if gpu != plan.gpu:
        differences.append(f"on {plan.gpu}, and this machine has {gpu}")
    if plan.torch.split(".")[:2] != torch.__version__.split(".")[:2]:
        differences.append(f"with torch {plan.torch}, and this is {torch.__version__}")
    for text in differences:
        warnings.warn(f"{file} was measured {text}: audit again here", PlanWarning, 3)
    return plan
