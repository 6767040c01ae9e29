"""Record an eager call's random draws, and whether its arithmetic was exact."""

import collections
from typing import Any

import torch

from .._torch import eager, ops
from . import attention_dropout, exactness
from .float64 import widest


class NoReplay(Exception):
    """The float64 run asks for a draw that eager did not make, or that could not be read."""


class Tape:
    """The random draws of an eager call, for the float64 call to replay, where ops draw otherwise.

    `record` and `replay` are handlers for `eager.intercept`.
    """

    def __init__(self) -> None:
        self._draws: dict[str, collections.deque[Any]] = collections.defaultdict(collections.deque)
        self.exact = True
        self.random = False
        self.attention_dropout = False  # inside a fused kernel

    def record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = eager.op_name(op)
        if self.exact and not op.is_view:
            self.exact = all(map(exactness.is_unrounded, _floats((args, kwargs))))
        if attention_dropout.applies(op, args, kwargs):
            return self._record_attention(op, args, kwargs)
        result = op(*args, **kwargs)
        if self.exact and not op.is_view and (results := _floats(result)):
            scalars = [x for x in (*args, *kwargs.values()) if type(x) is float]
            self.exact = (
                (name in ops.RING or name.startswith(("zeros", "ones", "new_zeros")))
                and all(exactness.is_whole(tensor, exactness.SUM_LIMIT) for tensor in results)
                and all(scalar.is_integer() for scalar in scalars)
            )
        if _is_random(op, args):
            self.random = True
            drawn = result[1] if name == "native_dropout" else result
            self._draws[name].append(eager.map_tensors(torch.clone, drawn))
        return result

    def _record_attention(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record the mask for the plain dropout op that unfused float64 attention will call."""
        self.exact, self.random, self.attention_dropout = False, True, True
        result, kept = attention_dropout.run_and_read(op, args, kwargs)
        self._draws["native_dropout" if args[0].is_cuda else "bernoulli"].append(kept)
        return result

    def replay(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not _is_random(op, args):
            return op(*args, **kwargs)
        name = eager.op_name(op)
        drawn = self._draws[name].popleft() if self._draws[name] else None
        masks = name in ("native_dropout", "bernoulli")
        if drawn is None or (masks and drawn.numel() != args[0].numel()):
            raise NoReplay(name)
        if masks:
            drawn = drawn.reshape(args[0].shape)
        if name == "native_dropout":
            kept = 1 - args[1]
            return args[0] * drawn * (1 / kept if kept else 0.0), drawn
        if eager.writes_arguments(op):
            return kwargs.get("out", args[0]).copy_(drawn)
        return eager.map_tensors(lambda tensor: tensor.to(widest(tensor.dtype)), drawn)


def _is_random(op: Any, args: tuple[Any, ...]) -> bool:
    """Return whether the op draws. Attention and RNN kernels are tagged so even if they do not."""
    name = eager.op_name(op)
    if name == "native_dropout" and args[2] is False:
        return False
    seeded = torch.Tag.nondeterministic_seeded in op.tags
    return seeded and not any(kind in name for kind in ("attention", "rnn", "sdp"))


def _floats(tree: Any) -> list[torch.Tensor]:
    return [t for t in eager.tensors(tree) if t.is_floating_point()]
