"""Differentiate fake CUDA tensors, for which torch's own engine would ask the driver."""

import collections
import heapq
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, Node, get_gradient_edge
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .._torch import private, simulating

_Gradients = list[torch.Tensor | None]
_Edge = tuple[Node, int]
_BACKWARD_IDS = itertools.count(1 << 40)  # above those of torch's engine


def in_python() -> private.Patch:
    """Patch the function behind `torch.autograd.grad`, with which AOTAutograd traces a backward.

    Torch's own nodes still state every derivative, and are called in the order of its engine. If
    torch goes around that function, the compile fails for want of a driver.
    """
    return private.together(
        simulating.RUN_BACKWARD.wrap(_run_backward), simulating.TENSOR_HOOK.wrap(_hook_on_node)
    )


def _hook_on_node(real: Callable[..., Any], tensor: torch.Tensor, hook: Callable[..., Any]) -> Any:
    """Register a tensor's hook on its node, since only torch's engine can call a tensor's."""
    if tensor.grad_fn is None:
        return real(tensor, hook)
    at = tensor.output_nr

    def before(gradients: tuple[Any, ...]) -> tuple[Any, ...] | None:
        changed = None if gradients[at] is None else hook(gradients[at])
        return None if changed is None else (*gradients[:at], changed, *gradients[at + 1 :])

    return tensor.grad_fn.register_prehook(before)


def _run_backward(
    real: Callable[..., Any],
    outputs: Sequence[Any],
    gradients: Sequence[Any],
    keep_graph: bool,
    create_graph: bool,
    inputs: Sequence[Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    if kwargs.get("accumulate_grad"):
        return real(outputs, gradients, keep_graph, create_graph, inputs, *args, **kwargs)
    callbacks: list[Callable[[], None]] = []
    number = next(_BACKWARD_IDS)
    with (
        simulating.ENGINE.replace(types.SimpleNamespace(queue_callback=callbacks.append)),
        simulating.BACKWARD_ID.replace(lambda: number),  # checkpointing recomputes once for each
        torch.set_grad_enabled(create_graph),
    ):
        found = _backward(list(map(_edge, outputs)), gradients, list(map(_edge, inputs)))
    for callback in callbacks:
        callback()
    return tuple(found)


def _edge(given: torch.Tensor | GradientEdge) -> _Edge:
    edge = given if isinstance(given, GradientEdge) else get_gradient_edge(given)
    return edge.node, edge.output_nr


def _backward(roots: list[_Edge], gradients: Sequence[Any], inputs: list[_Edge]) -> _Gradients:
    """Run the backward pass. Among the nodes that are ready, the newest goes first."""
    users = _users([node for node, _ in roots])
    to_call = _leading_to([node for node, _ in inputs], users)
    waiting = {node: len(each) for node, each in users.items()}
    sums: dict[_Edge, torch.Tensor] = {}

    def send(edge: _Edge, gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            gradient = _fitted(gradient, simulating.expected_gradients(edge[0])[edge[1]])
            sums[edge] = sums[edge] + gradient if edge in sums else gradient

    for edge, gradient in zip(roots, gradients, strict=True):
        send(edge, gradient)
    ready = [(-simulating.order(node), id(node), node) for node in users if not waiting[node]]
    heapq.heapify(ready)
    while ready:
        node = heapq.heappop(ready)[2]
        if node not in to_call:
            continue
        taken = [sums.get((node, n)) for n in range(len(simulating.expected_gradients(node)))]
        edges = [(each, n) for each, n in node.next_functions]
        for (following, index), gradient in zip(edges, _call(node, taken), strict=True):
            if following is not None:
                send((following, index), gradient)
                waiting[following] -= 1
                if not waiting[following]:
                    heapq.heappush(ready, (-simulating.order(following), id(following), following))
    return list(map(sums.get, inputs))


def _users(roots: list[Node]) -> dict[Node, list[Node]]:
    """Map each node of the graph to the nodes that send it a gradient."""
    users: dict[Node, list[Node]] = {root: [] for root in roots}
    queue = collections.deque(users)
    while queue:
        node = queue.popleft()
        for following, _ in node.next_functions:
            if following is not None:
                if following not in users:
                    queue.append(following)
                users.setdefault(following, []).append(node)
    return users


def _leading_to(inputs: list[Node], users: dict[Node, list[Node]]) -> set[Node]:
    found: set[Node] = set()
    queue = list(inputs)
    while queue:
        new = set(users.get(queue.pop(), ())) - found
        found |= new
        queue += new
    return found


def _call(node: Any, gradients: _Gradients) -> _Gradients:
    """Call a node and its hooks, and return a gradient for each of its edges."""
    taken = tuple(gradients)
    for hook in _hooks(node.register_prehook):
        taken = hook(taken) or taken
    if isinstance(node, torch.autograd.function.BackwardCFunction):
        given = _call_python(node, taken)
    else:
        given = _as_tuple(node(*taken))
    expected = (
        following and simulating.expected_gradients(following)[index]
        for following, index in node.next_functions
    )
    given = tuple(
        None if gradient is None or form is None else _fitted(gradient, form)
        for gradient, form in zip(given, expected, strict=True)
    )
    for hook in _hooks(node.register_hook):
        given = hook(given, taken) or given
    return list(given)


def _call_python(node: Any, gradients: Sequence[Any]) -> tuple[Any, ...]:
    """Call a custom Function's backward, and keep the gradients of its tensor arguments."""
    forms = simulating.expected_gradients(node)
    filled = [
        torch.zeros(form.shape, dtype=form.dtype, device=form.device) if each is None else each
        for each, form in zip(gradients, forms, strict=True)
    ]
    given = zip(_as_tuple(node.apply(*filled)), node.needs_input_grad, strict=False)
    needed = (gradient for gradient, is_needed in given if is_needed)
    return tuple(following and next(needed) for following, _ in node.next_functions)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _hooks(register: Callable[..., Any]) -> list[Callable[..., Any]]:
    """Return a node's hooks, which only the handle of a new hook exposes."""
    with register(print) as handle:
        hooks = handle.hooks_dict_ref()
    return list(hooks.values())


def _fitted(gradient: torch.Tensor, form: Any) -> torch.Tensor:
    """Undo the broadcasting and the promotion of the forward pass."""
    # For its own size, `sum_to_size` would trace a sum of a scalar, or guard on a ragged size.
    if not statically_known_true(sym_eq(tuple(gradient.shape), tuple(form.shape))):
        gradient = gradient.sum_to_size(form.shape)
    return gradient.to(form.dtype)
