"""Cut a transformers model down to one layer of each kind, and say how many each stands for."""

import collections
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from torch import nn

DEPTH = re.compile(r"(^|_)(layers?|depth|blocks)$")


def cut(model: nn.Module, configs: Sequence[Any]) -> dict[str, int]:
    """In place. The result has the path of each layer that is left.

    A stack is a list of modules that is as long as a config's count of layers. Stacks of one length
    keep the same layers, and so do the configs' lists that have an entry for each layer.
    """
    settings = [vars(each) for each in configs]
    depths = {n for each in settings for key, n in each.items() if _is_depth(key, n)}
    stacks = collections.defaultdict[int, dict[str, nn.ModuleList]](dict)
    for path, stack in _outermost_lists(model, ""):
        if stack and len(stack) in depths:
            stacks[len(stack)][path] = stack
    holders = [*settings, *map(vars, model.modules())]
    # Looked up before any is changed, since a new count may equal another stack's old one.
    counts = [(each, key, n) for each in holders for key, n in each.items() if _is_depth(key, n)]
    lists = [(each, key, x) for each in settings for key, x in each.items() if type(x) is list]
    repeats: dict[str, int] = {}
    for depth, group in stacks.items():
        per_layer = [(each, key, x) for each, key, x in lists if len(x) == depth]
        columns = [*map(_kinds, group.values()), *(map(repr, x) for _, _, x in per_layer)]
        kinds = list(zip(*columns, strict=True))
        kept = {kinds.index(kind): n for kind, n in collections.Counter(kinds).items()}
        for path, stack in group.items():
            _keep(stack, list(kept))
            repeats |= {f"{path}.{index}": n for index, n in enumerate(kept.values())}
        for holder, key, entries in per_layer:
            holder[key] = [entries[index] for index in kept]
        for holder, key, count in counts:
            if count == depth:
                holder[key] = len(kept)
    return repeats


def _is_depth(key: str, value: object) -> bool:
    return type(value) is int and bool(DEPTH.search(key))


def _outermost_lists(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.ModuleList]]:
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList):
            yield prefix + name, child
        else:
            yield from _outermost_lists(child, f"{prefix}{name}.")


def _kinds(stack: nn.ModuleList) -> list[Hashable]:
    """Layers are of one kind if their classes, weights and settings are, but for their numbers."""
    described = [dict(_described(layer)) for layer in stack]
    numbers = {
        key
        for key, value in described[-1].items()
        if type(value) is int and len({each.get(key) for each in described}) == len(stack)
    }
    return [tuple(item for item in each.items() if item[0] not in numbers) for each in described]


def _described(layer: nn.Module) -> Iterator[tuple[tuple[str, str], Hashable]]:
    for path, module in layer.named_modules():
        yield (path, ""), id(type(module))
        for key, value in vars(module).items():
            if isinstance(value, int | str | None):
                yield (path, key), value
        yield from (((path, key), p.shape) for key, p in module.named_parameters(recurse=False))


def _keep(stack: nn.ModuleList, indices: Sequence[int]) -> None:
    """A layer's number is its place in the cache."""
    kept = [stack[index] for index in indices]
    del stack[:]
    stack.extend(kept)
    for new, (old, layer) in enumerate(zip(indices, kept, strict=True)):
        for attributes in map(vars, layer.modules()):
            for key, value in attributes.items():
                if re.search("layer_(idx|id|index|num)", key) and value == old:
                    attributes[key] = new
