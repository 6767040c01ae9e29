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
    """The outputs, gradients and side effects of one call."""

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
        """Copy the values, with their strides, to memory that no later call writes to."""
        copies: dict[int, torch.Tensor] = {}

        def copy_once(value: Any) -> Any:
            if has_values(value) and id(value) not in copies:
                copies[id(value)] = _copy(value)
            return copies.get(id(value), value)

        return dataclasses.replace(
            self,
            output=eager.map_tensors(copy_once, self.output),
            gradients={
                key: (leaf, copy_once(grad)) for key, (leaf, grad) in self.gradients.items()
            },
            results={name: copy_once(value) for name, value in self.results.items()},
        )


class Call:
    """A function's arguments, their initial values, and the autograd and autocast modes."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        backward: bool,
    ) -> None:
        self.fn, self.args, self.kwargs, self.backward = fn, args, dict(kwargs), backward
        self.start = Snapshot(fn, args, kwargs)
        self._inference_mode = torch.is_inference_mode_enabled()
        self._grad_enabled = torch.is_grad_enabled()
        self._autocast = {
            kind: (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in ("cpu", "cuda")
        }

    @functools.cached_property
    def has_whole_inputs(self) -> bool:
        """True if all floating-point inputs are small whole numbers."""
        values = map(self.start.value, self.start.tensors)
        floats = (t for t in values if has_values(t) and t.is_floating_point())
        return all(exactness.is_whole(tensor, exactness.OPERAND_LIMIT) for tensor in floats)

    @functools.cached_property
    def backward_pass(self) -> "BackwardPass":
        return BackwardPass("exact" if self.has_whole_inputs else "normal")

    @contextlib.contextmanager
    def modes(self) -> Iterator[None]:
        """Enter the autograd and autocast modes in which this call was created."""
        with contextlib.ExitStack() as stack:
            if self._inference_mode != torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(self._inference_mode))
            stack.enter_context(torch.set_grad_enabled(self._grad_enabled))
            for kind, (dtype, enabled) in self._autocast.items():
                if enabled or torch.is_autocast_enabled(kind):
                    stack.enter_context(torch.autocast(kind, dtype, enabled))
            yield

    def make(self, fn: Callable[..., Any], full_precision_backward: bool = False) -> Outcome:
        """Call `fn` on the inputs as they are now, with the same random numbers every time."""
        # The backward pass is inside the modes too: torch.compile assumes the forward's autocast.
        with seeded(), self.modes():
            outcome = Outcome(fn(*self.args, **self.kwargs))
            if self.backward:
                with exactness.full_precision_sums(full_precision_backward):
                    self.backward_pass.add_to(outcome)
            outcome.random_state = [torch.get_rng_state()]
            if torch.cuda.is_initialized():
                outcome.random_state.append(torch.cuda.get_rng_state())
        inputs = {input_name(name): tensor for name, tensor in self.start.tensors.items()}
        outcome.shared = aliases.shared(outcome.results, inputs)
        return outcome

    def repeat(self, make: Callable[[], Outcome]) -> Outcome:
        """Run `make` on the initial inputs, and then restore the current ones."""
        with self.start.rewound():
            outcome = make()
            outcome.mutated = self.start.changed() | outcome.mutated
            returns_input = any(other not in outcome.results for _, other in outcome.shared)
            return outcome.copy() if outcome.mutated or returns_input else outcome


def input_name(name: str) -> str:
    return f"the input {name}"


class BackwardPass:
    """A backward pass from seeded random cotangents, which are the same in every dtype."""

    def __init__(self, values: str) -> None:
        self._values = values
        self._cotangents: dict[tuple[int, torch.Size], torch.Tensor] = {}
        self._used: dict[object, torch.Tensor] = {}  # copies, which a backward pass may overwrite

    def __call__(self, output: Any) -> LeafGradients:
        """Return the gradients. Later calls add no kernel of their own, so they can be timed."""
        roots = _roots(output)
        for index, root in roots.items():
            key = (index, root.shape, root.dtype)
            if key not in self._used:
                self._used[key] = self._cotangent(index, root).clone()
        return _gradients(roots, [self._used[i, t.shape, t.dtype] for i, t in roots.items()])

    def add_to(self, outcome: Outcome) -> None:
        """Record the gradients, and whether a kernel overwrote a cotangent to save memory."""
        roots = _roots(outcome.output)
        originals = [self._cotangent(index, root) for index, root in roots.items()]
        copies = [each.clone() for each in originals]
        outcome.gradients = _gradients(roots, copies)
        outcome.overwrote_cotangent = any(
            has_values(original) and not torch.equal(original, copy)
            for original, copy in zip(originals, copies, strict=True)
        )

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
    flat = tensor.detach().as_strided((Geometry.of(tensor).span,), (1,)).clone()
    return flat.as_strided(tensor.shape, tensor.stride())
