"""Find the layers whose weight a model reads itself, as in `F.linear(x, self.proj.weight)`.

Such a read gets the same values from an aligned layer. But it gains nothing, and a quantizable
layer's weight has another shape. Reads are found in bytecode, since a class may have no source.
"""

import dis
import functools
import inspect
import types
from collections.abc import Iterator

from torch import nn

_ABOUT_THE_WEIGHT = {"dtype", "device", "shape", "size", "ndim", "requires_grad", "is_cuda"}
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


def readers(model: nn.Module) -> dict[nn.Module, str]:
    """Map each module whose weight is read directly to the method that reads it."""
    found = {}
    for owner in model.modules():
        kind: type = type(owner)
        for path, method in _reads(kind).items():
            try:
                found[owner.get_submodule(path)] = method
            except AttributeError:
                continue  # a tensor, or a layer that this model was built without
    return found


@functools.cache
def _reads(kind: type) -> dict[str, str]:
    """Map each `self.<path>.weight` that `forward` reaches to the method that reads it."""
    found, names = dict[str, str](), ["forward"]
    for name in names:
        for code in _definitions(kind, name):
            found |= dict.fromkeys(_paths(code), f"{kind.__name__}.{name}")
            names += [each for each in code.co_names if each not in names]
    return found


def _definitions(kind: type[nn.Module], name: str) -> Iterator[types.CodeType]:
    """Yield a method's code in the class and its bases, with its nested functions."""
    members = (vars(base).get(name) for base in kind.__mro__ if base is not nn.Module)
    functions = (each.fget if isinstance(each, property) else each for each in members)
    unwrapped = (inspect.unwrap(each) for each in functions if inspect.isfunction(each))
    codes = [each.__code__ for each in unwrapped if inspect.isfunction(each)]
    for code in codes:
        yield code
        codes += (each for each in code.co_consts if isinstance(each, types.CodeType))


def _paths(code: types.CodeType) -> Iterator[str]:
    chain: list[str] = []
    before = previous = None
    for step in dis.get_instructions(code):
        if step.opname in _ATTRIBUTE:
            chain.append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            if "weight" in chain and _is_self(previous) and before != "isinstance":
                at = chain.index("weight")
                if at and not _ABOUT_THE_WEIGHT.intersection(chain[at + 1 : at + 2]):
                    yield ".".join(chain[:at])
            chain, before, previous = [], previous, step.argval


def _is_self(loaded: object) -> bool:
    """Return whether an instruction loads `self`. Since Python 3.13, it may load two names."""
    return (loaded[-1:] if isinstance(loaded, tuple) else (loaded,)) == ("self",)
