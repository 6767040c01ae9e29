"""`Simulation`: the patches that stand in for a GPU while code is compiled and run."""

import contextlib
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from .._torch import compiling, dynamo, gpu_facts, private, simulating
from ..errors import CannotTell, RecompileLimitError
from ..rules.gpus import Gpu
from ..source_lines import printed_frames, user_line
from . import (
    attention,
    autocast,
    autograd,
    cuda_graphs,
    cuda_kernels,
    devices,
    properties,
    triton_interpreter,
)
from .memory import Memory
from .ops import Ops

_NO_DRIVER = re.compile(
    "no NVIDIA driver|CUDA driver|No CUDA GPUs|active drivers|libcuda"
    "|Invalid device argument|CudaKernelParamCache not populated"
)
_NEVER_FROM_A_GUESS = (FileNotFoundError, ModuleNotFoundError, NameError, PermissionError)


@contextlib.contextmanager
def settings(gpu: Gpu) -> Iterator[None]:
    """Give a test the GPU's autocast and its order of attention backends."""
    with autocast.joined(gpu), attention.in_its_order(gpu):
        yield


class Simulation:
    """A GPU whose graphs are traced on fake CUDA tensors, and run on CPU and meta tensors.

    `to_users` says whether code that is not compiled is told of the GPU too.
    """

    def __init__(
        self, gpu: Gpu, inputs: Iterable[torch.Tensor] = (), to_users: bool = True
    ) -> None:
        self.gpu, self._audience = gpu, properties.Audience(users=to_users)
        self._is_running = False
        self.ops = Ops(Memory(inputs))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Return the block in which to call code, compiled or not."""
        was_running, self._is_running = self._is_running, True
        try:
            patches = contextlib.nullcontext() if was_running else self.patches()
            with self._naming_what_is_missing(), patches:
                yield
        finally:
            self._is_running = was_running

    @property
    def current_stream(self) -> int:
        return 0

    def patches(self) -> private.Patch:
        simulating.STUB_DEVICE_GUARD.get()()
        dynamo.build_function_tables()
        memory = self.ops.memory
        return private.together(
            properties.pretending(self.gpu, self._audience),
            attention.in_its_order(self.gpu),
            attention.chosen_by_rule(self.gpu),
            autocast.between_graphs(self.gpu, memory),
            gpu_facts.SYNCHRONIZE.replace(lambda: None),
            simulating.CONV_BACKEND.wrap(_convolution_backend),
            simulating.lists_made_on_cpu(),
            triton_interpreter.interpreting(memory.values, memory.lose),
            cuda_graphs.without_capturing(memory),
            dynamo.COMPILE_FRAME.wrap(self._compile_frame),
            devices.shown_to_python(self.ops, self._audience.users),
            self.ops.intercepted(),
            cuda_kernels.as_on_cuda(),
        )

    def tracing(self) -> private.Patch:
        """Return the block, inside `running`, in which to compile.

        Constant folding and the random state would need the driver, and get the CPU instead. If
        torch adds such a step, the step cannot be simulated.
        """
        return private.together(
            simulating.NO_DISPATCH_MODES.get()(),
            devices.shown_to_tracing(self.ops.memory),
            autograd.in_python(),
            compiling.FOLD_CONSTANT.wrap(_on_cpu),
            simulating.DETACH_FAKE.wrap(_detach),
            simulating.PROXY_CONSTANTS.replace(-1),
            gpu_facts.RANDOM_STATE["get_rng_state"].replace(lambda *_: torch.get_rng_state()),
            gpu_facts.RANDOM_STATE["set_rng_state"].replace(lambda *_: None),
        )

    def _compile_frame(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self.tracing():
            return real(*args, **kwargs)

    @contextlib.contextmanager
    def _naming_what_is_missing(self) -> Iterator[None]:
        try:
            yield
        except (CannotTell, RecompileLimitError, *_NEVER_FROM_A_GUESS):
            raise
        except Exception as error:
            cause = _cause(error)
            if _NO_DRIVER.search(str(error)) or _uses_streams(error):
                what = f"what {_line(error)} does, since it needs a GPU: {cause}"
                raise CannotTell(what) from error
            if simulating.JIT_TRACER in _modules(error):
                raise CannotTell(f"what torch.jit.trace records at {_line(error)}") from error
            if self.ops.last_read:
                read = f"the values that {self.ops.last_read} reads from a meta tensor"
                raise CannotTell(f"{read}: with a guess, {_line(error)} raises {cause}") from error
            if self.ops.memory.has_meta and re.search(r"\bmeta\b", cause, re.IGNORECASE):
                raise CannotTell(f"what {_line(error)} does with a meta tensor: {cause}") from error
            raise


def _cause(error: BaseException) -> str:
    """Return the first line of the error that began it all, which Dynamo and we wrap in others."""
    while inner := getattr(error, "inner_exception", None) or error.__cause__:
        error = inner
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {next(filter(_NO_DRIVER.search, lines), lines[0])}"


def _uses_streams(error: BaseException | None) -> bool:
    """Return whether Dynamo failed for lack of a current stream."""
    if error is None:
        return False
    return simulating.TRACES_STREAMS in _modules(error) or _uses_streams(error.__context__)


def _modules(error: BaseException) -> set[object]:
    """Return the names of the modules that an error passed through."""
    return {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}


def _line(error: BaseException) -> str:
    frames = [(each.f_code.co_filename, n) for each, n in traceback.walk_tb(error.__traceback__)]
    return user_line([*frames, *printed_frames(str(error))]) or "the function"


def _convolution_backend(real: Callable[..., Any], input: Any, *args: Any, **kwargs: Any) -> Any:
    """Answer cuDNN. Fake tensors only need the layout, which all of CUDA's backends share."""
    if input.is_cuda and torch.backends.cudnn.enabled:
        return simulating.CUDNN_CONV.get()
    return real(input, *args, **kwargs)


def _detach(real: Callable[..., Any], mode: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep a sparse fake tensor as it is. Detaching it would make real indices on the GPU."""
    return tensor if tensor.is_sparse else real(mode, tensor, *args, **kwargs)


def _on_cpu(real: Callable[..., Any], *args: Any) -> Any:
    with devices.MadeOn(torch.device("cpu")):
        return real(*args)
