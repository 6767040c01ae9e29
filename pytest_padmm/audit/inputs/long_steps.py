"""Tell whether a step has too many ops to compile, as one that loops over its tokens has.

State-space models fall back to such a loop in Python, and Dynamo would unroll it for many minutes.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

MAX_OPS = 5000


def is_too_long(step: Callable[[], object]) -> bool:
    """Run the step eagerly for up to `MAX_OPS` ops. A step that fails earlier is not too long."""
    counter = _OpCounter()
    with contextlib.suppress(Exception), torch.no_grad(), counter:
        step()
    return counter.ops > MAX_OPS


class _OpCounter(TorchFunctionMode):
    ops = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.ops += 1
        if self.ops > MAX_OPS:
            raise OverflowError
        return result
