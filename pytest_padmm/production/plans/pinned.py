"""`pinned`: a backend that follows a plan. It needs neither pytest nor the timer."""

import os
import warnings

from ..._torch import dynamo
from ...errors import PlanWarning
from .backend import Pinned
from .loading import read_plan


def pinned(plan_file: str | os.PathLike[str]) -> Pinned:
    """Return a backend for `torch.compile` that follows an audit's plan."""
    plan = read_plan(plan_file)
    # `torch.compile` loads from that cache by the function's source, whatever the backend.
    if dynamo.switch_off_precompile_cache():
        text = f"torch's precompile cache would bypass {plan_file}, so it is off in this process"
        warnings.warn(text, PlanWarning, stacklevel=2)
    return Pinned(plan.treatments, str(plan_file))
