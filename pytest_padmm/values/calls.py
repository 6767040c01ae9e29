"""Make one call repeatably, and collect everything that it produces."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from .._torch import eager
from ..tensors import fills
from ..tensors.layouts import Geometry
from . import aliases, exactness, objects
from .snapshot import Snapshot, has_values

_SEED = 0x5EED
# Each leaf that got a gradient, with the gradient, by the leaf's id.
LeafGradients = dict[int, tuple[torch.Tensor, torch.Tensor]]


@dataclass
class Outcome:
    """What one call produced."""

    output: Any
    gradients: LeafGradients = field(default_factory=dict)
    mutated: dict[str, Any] = field(default_factory=dict)
    # The output's leaves by name, as they were on return: a cache among them changes later.
    results: dict[str, Any] = field(default_factory=dict)
    shared: aliases.Pairs = frozenset()
    random_state: list[torch.Tensor] = field(default_factory=list)  # after the call
    overwrote_cotangent: bool = False

    def __post_init__(self) -> None:
        if not self.results:
            self.results = {f"output{k}": v for k, v in objects.results(self.output).items()}

    def copy(self) -> "Outcome":
        """The same values in memory that no later call writes to, with the same strides."""
        copies: dict[int, torch.Tensor] = {}

        def once(value: Any) -> Any:
            if has_values(value) and id(value) not in copies:
                copies[id(value)] = _copy(value)
            return copies.get(id(value), value)

        return dataclasses.replace(
            self,
            output=eager.map_tensors(once, self.output),
            gradients={key: (leaf, once(grad)) for key, (leaf, grad) in self.gradients.items()},
            results={name: once(value) for name, value in self.results.items()},
        )


class Call:
    """Arguments, with the values and the autograd and autocast modes that they came with."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        backward: bool,
    ) -> None:
        self.fn, self.args, self.kwargs, self.backward = fn, args, dict(kwargs), backward
        self.start = Snapshot(fn, args, kwargs)
        self._modes = (torch.is_inference_mode_enabled(), torch.is_grad_enabled())
        self._autocast = {
            kind: (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in ("cpu", "cuda")
        }

    @functools.cached_property
    def whole(self) -> bool:
        """Whether the inputs are small whole numbers."""
        values = map(self.start.value, self.start.tensors)
        floats = (t for t in values if has_values(t) and t.is_floating_point())
        return all(exactness.is_whole(tensor, exactness.OPERAND_LIMIT) for tensor in floats)

    @functools.cached_property
    def backward_pass(self) -> "BackwardPass":
        return BackwardPass("exact" if self.whole else "normal")

    @contextlib.contextmanager
    def modes(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._modes[0] != torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(self._modes[0]))
            stack.enter_context(torch.set_grad_enabled(self._modes[1]))
            for kind, (dtype, enabled) in self._autocast.items():
                if enabled or torch.is_autocast_enabled(kind):
                    stack.enter_context(torch.autocast(kind, dtype, enabled))
            yield

    def make(self, fn: Callable[..., Any], full_precision_backward: bool = False) -> Outcome:
        """Call `fn` on the inputs as they are now, with the same random numbers every time."""
        # The backward pass is inside the modes too: torch.compile assumes the forward's autocast.
        with seeded(), self.modes():
            output = fn(*self.args, **self.kwargs)
            gradients: LeafGradients = {}
            wrote = False
            if self.backward:
                with exactness.full_precision_sums(full_precision_backward):
                    gradients, wrote = self.backward_pass.checked(output)
            outcome = Outcome(
                output, gradients, random_state=random_state(), overwrote_cotangent=wrote
            )
        inputs = {input_name(name): tensor for name, tensor in self.start.tensors.items()}
        outcome.shared = aliases.shared(outcome.results, inputs)
        return outcome

    def repeat(self, make: Callable[[], Outcome]) -> Outcome:
        """Start from the inputs as they were at first, and leave them as they are now."""
        with self.start.rewound():
            outcome = make()
            outcome.mutated = self.start.changed() | outcome.mutated
            returns_input = any(other not in outcome.results for _, other in outcome.shared)
            return outcome.copy() if outcome.mutated or returns_input else outcome


def input_name(name: str) -> str:
    return f"the input {name}"


class BackwardPass:
    """Gradients for seeded random cotangents, the same in every dtype that an output comes in."""

    def __init__(self, values: str) -> None:
        self._values = values
        self._cotangents: dict[tuple[int, torch.Size], torch.Tensor] = {}
        self._used: dict[object, torch.Tensor] = {}  # copies, which a backward pass may overwrite

    def __call__(self, output: Any) -> LeafGradients:
        """After the first time it launches nothing of its own, so it may be timed."""
        roots = _roots(output)
        for index, root in roots.items():
            if (key := (index, root.shape, root.dtype)) not in self._used:
                self._used[key] = self._cotangent(index, root).clone()
        return _gradients(roots, [self._used[i, t.shape, t.dtype] for i, t in roots.items()])

    def checked(self, output: Any) -> tuple[LeafGradients, bool]:
        """With whether the pass wrote to a cotangent, as a kernel that saves memory may."""
        roots = _roots(output)
        kept = [self._cotangent(index, root) for index, root in roots.items()]
        given = [each.clone() for each in kept]
        gradients = _gradients(roots, given)
        pairs = zip(kept, given, strict=True)
        return gradients, not all(torch.equal(*pair) for pair in pairs if has_values(pair[0]))

    def _cotangent(self, index: int, root: torch.Tensor) -> torch.Tensor:
        if not has_values(root):
            return torch.empty_like(root)
        key = (index, root.shape)
        if key not in self._cotangents:
            dtype = root.dtype if root.is_floating_point() else torch.float32
            size = tuple(root.shape)
            self._cotangents[key] = fills.draw(
                size, dtype, root.device, self._values, _SEED + index
            )
        return self._cotangents[key].to(root.dtype)


@contextlib.contextmanager
def seeded() -> Iterator[None]:
    """Seed torch's generators for a block, and put them back after it."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(_SEED)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(_SEED)
        yield


def random_state() -> list[torch.Tensor]:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *on_gpu]


def _roots(output: Any) -> dict[int, torch.Tensor]:
    tensors = (t for t in objects.results(output).values() if isinstance(t, torch.Tensor))
    if roots := {i: t for i, t in enumerate(tensors) if t.requires_grad}:
        return roots
    raise ValueError("backward=True, but no output requires a gradient")


def _gradients(roots: dict[int, torch.Tensor], cotangents: list[torch.Tensor]) -> LeafGradients:
    leaves = _leaves(list(roots.values()))
    gradients = torch.autograd.grad(list(roots.values()), leaves, cotangents, allow_unused=True)
    pairs = zip(leaves, gradients, strict=True)
    return {id(leaf): (leaf, gradient) for leaf, gradient in pairs if gradient is not None}


def _leaves(roots: list[torch.Tensor]) -> list[torch.Tensor]:
    nodes = [torch.autograd.graph.get_gradient_edge(root).node for root in roots]
    nodes = list(dict.fromkeys(nodes))
    seen = set(nodes)
    for node in nodes:
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                nodes.append(following)
    return [node.variable for node in nodes if hasattr(node, "variable")]


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.numel():
        return tensor.detach()
    span = Geometry(tuple(tensor.shape), tensor.stride(), 0).span
    flat = tensor.detach().as_strided((span,), (1,)).clone()
    return flat.as_strided(tensor.shape, tensor.stride())
