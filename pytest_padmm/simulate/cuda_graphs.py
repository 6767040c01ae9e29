"""Let Inductor decide on CUDA graphs as it does on a GPU, and capture nothing."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from .._torch import cuda_graphs, private
from ..errors import CannotTell
from .memory import Memory


class SimulatedCudaGraph:
    """A CUDA graph whose ops run while they are captured. A replay changes no value."""

    def __init__(self, keep_graph: bool = False) -> None:
        pass

    def capture_begin(self, *args: Any, **options: Any) -> None:
        pass

    def capture_end(self) -> None:
        pass

    def replay(self) -> None:
        pass

    def reset(self) -> None:
        pass

    def register_generator_state(self, generator: Any) -> None:
        pass

    def pool(self) -> tuple[int, int]:
        return 0, 0


def without_capturing(memory: Memory) -> private.Patch:
    """Patch the function that wraps generated code in a CUDA graph.

    Inductor's checks at compile time run as they are. Its one check at run time, for a write to an
    argument, is called from here. If torch adds another, the comparison with a real GPU fails.
    """
    return private.together(
        cuda_graphs.WRAP_IN_CUDA_GRAPH.replace(functools.partial(_wrap, memory)),
        cuda_graphs.START_BACKWARD.replace(lambda *args: None),
        cuda_graphs.CAPTURE_FOR_BACKEND.replace(_refuse_backend),
    )


def _refuse_backend(*args: Any, **kwargs: Any) -> NoReturn:
    raise CannotTell('what backend="cudagraphs" costs: mode="reduce-overhead" is simulated')


def _wrap(
    memory: Memory, code: Callable[..., Any], static_input_idxs: Sequence[int] = (), **facts: Any
) -> Callable[..., Any]:
    function = types.SimpleNamespace(static_input_idxs=static_input_idxs, **facts)
    log_skip_once = functools.cache(cuda_graphs.LOG_SKIP.get())

    def is_from_cuda_graph(tensor: torch.Tensor | None) -> bool:
        return tensor is None or tensor.untyped_storage() in memory.cuda_graph_results

    def run(inputs: list[Any]) -> Any:
        if reason := cuda_graphs.CHECK_FOR_MUTATION.get()(function, inputs, is_from_cuda_graph):
            log_skip_once(reason)
            return code(inputs)
        SimulatedCudaGraph().replay()
        results = code(inputs)
        tensors = (each for each in results if isinstance(each, torch.Tensor))
        memory.cuda_graph_results.update(each.untyped_storage() for each in tensors)
        return results

    return run
