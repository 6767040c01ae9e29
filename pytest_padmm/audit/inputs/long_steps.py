"""Tell whether a step has too many ops to compile, as one that loops over its tokens has.

State-space models fall back to such a loop in Python, and Dynamo would unroll it for many minutes.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

MOST_OPS = 5000


def is_too_long(step: Callable[[], object]) -> bool:
    """It runs the step eagerly, up to that many ops. One that fails earlier is not too long."""
    counter = _OpCounter()
    with contextlib.suppress(Exception), torch.no_grad(), counter:
        step()
    return counter.ops > MOST_OPS


class _OpCounter(TorchFunctionMode):
    ops = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.ops += isinstance(result, torch.Tensor)
        if self.ops > MOST_OPS:
            raise OverflowError
        return result
