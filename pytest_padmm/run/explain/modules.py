"""Find the first module whose output differs from the reference.

The function is compiled once more, with a hook on each module that makes its output a result too.
That changes what Inductor fuses, so some faults vanish.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from ...values.calls import Call
from ...values.matching import gradient_name
from ..compiled import Compiled, Recipe
from ..value_check import ValueCheck

_PROBE = re.compile(r"output\[1\]\['(\d+) (.*?)'\]")


def can_probe(check: ValueCheck) -> bool:
    """Return whether there are modules to hook. A reference function might not call them."""
    return check.reference is None and any(check.call.start.modules)


def first_wrong(recipe: Recipe, check: ValueCheck) -> tuple[bool, str | None]:
    """Return whether the check still fails with the hooks, and where it first goes wrong."""
    start = check.call.start
    with start.rewound(), _with_hooks(recipe.fn, start.modules) as fn:
        with check.call.modes():
            call = Call(fn, check.call.args, check.call.kwargs, check.call.backward)
        recipe = replace(recipe, fn=fn)
        with contextlib.closing(Compiled(recipe, call)) as probed:
            faults = ValueCheck(probed, check.check_stride, exact=check.exact).faults(probed)
            called = [found[2] for name in probed.first().results if (found := _PROBE.match(name))]

    # A module's own strides and aliases are the compiler's to choose.
    values = {name: text for name, text in faults.items() if not _is_about_layout(name, text)}
    fails = any(not _PROBE.search(name) for name in faults)
    if wrong := [found for name in values if (found := _PROBE.match(name))]:
        return fails, f"the output of {min(wrong, key=lambda found: int(found[1]))[2]}"
    # The backward pass meets the modules in the other order.
    gradients = {
        id(tensor) for name, tensor in call.start.tensors.items() if gradient_name(name) in values
    }
    for name in reversed(called):
        if any(id(each) in gradients for each in start.modules[name].parameters(recurse=False)):
            return fails, f"the gradients of {name}"
    return fails, None


def _is_about_layout(name: str, fault: str) -> bool:
    return any(f"{name} {words}" in fault for words in ("has strides", "share "))


@contextlib.contextmanager
def _with_hooks(
    original: Callable[..., Any], modules: Mapping[str, torch.nn.Module]
) -> Iterator[Callable[..., Any]]:
    outputs: list[tuple[str, list[torch.Tensor]]] = []

    def keep(name: str, module: torch.nn.Module, args: Any, output: Any) -> None:
        parts = output.values() if isinstance(output, dict) else output
        parts = parts if isinstance(output, (dict, list, tuple)) else [output]
        outputs.append((name, [x.detach().clone() for x in parts if isinstance(x, torch.Tensor)]))

    def fn(*args: Any, **kwargs: Any) -> Any:
        output = original(*args, **kwargs)
        kept = {f"{index} {name}": tensors for index, (name, tensors) in enumerate(outputs)}
        outputs.clear()
        return output, kept

    fn.__wrapped__ = original  # type: ignore[attr-defined]  # leads a snapshot to the model
    with contextlib.ExitStack() as hooks:
        for name, module in modules.items():
            if name:
                hooks.enter_context(module.register_forward_hook(functools.partial(keep, name)))
        yield fn
