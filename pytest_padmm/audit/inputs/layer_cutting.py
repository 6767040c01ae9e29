"""Cut a transformers model down to one layer of each kind, and count the layers of each kind."""

import collections
import inspect
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from torch import nn

DEPTH = re.compile(r"(^|_)(layers?|depth|blocks)$")
_LISTS_KINDS = re.compile("^layers?_")


def cut_layers(model: nn.Module, configs: Sequence[Any]) -> dict[str, int]:
    """Cut the model in place. Map the path of each kept layer to how many it represents.

    A stack is a list of modules that is as long as a config's count of layers. Stacks of one length
    keep the same layers, and so do the configs' lists that have an entry for each layer.
    """
    for config in configs:
        _store_derived_lists(config)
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
        numbers = list(range(depth))  # such a list says that a setting holds for every layer
        listed = (map(repr, entries) for _, _, entries in per_layer if entries != numbers)
        columns = [*map(_kinds, group.values()), *listed]
        kinds = list(zip(*columns, strict=True))
        kept = {kinds.index(kind): n for kind, n in collections.Counter(kinds).items()}
        for path, stack in group.items():
            _keep_layers(stack, list(kept))
            repeats |= {f"{path}.{index}": n for index, n in enumerate(kept.values())}
        for holder, key, entries in per_layer:
            holder[key] = numbers[: len(kept)] if entries == numbers else [entries[i] for i in kept]
        for holder, key, count in counts:
            if count == depth:
                holder[key] = len(kept)
    return repeats


def _store_derived_lists(config: Any) -> None:
    """Freeze each property that computes the layers' kinds, as it would be wrong after the cut."""
    kind = type(config)
    properties = inspect.getmembers(kind, lambda each: isinstance(each, property))
    values = {key: getattr(config, key, None) for key, _ in properties if _LISTS_KINDS.search(key)}
    if lists := {key: value for key, value in values.items() if type(value) is list}:
        config.__class__ = type(kind.__name__, (kind,), dict.fromkeys(lists))
        vars(config).update(lists)


def _is_depth(key: str, value: object) -> bool:
    return type(value) is int and bool(DEPTH.search(key))


def _outermost_lists(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.ModuleList]]:
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList):
            yield prefix + name, child
        else:
            yield from _outermost_lists(child, f"{prefix}{name}.")


def _kinds(stack: nn.ModuleList) -> list[Hashable]:
    """Return each layer's kind: its classes, weight sizes and settings, without its own index."""
    described = [dict(_describe(layer)) for layer in stack]
    values = collections.defaultdict(list)  # in a hybrid stack, only some layers have a setting
    for key, value in itertools.chain.from_iterable(each.items() for each in described):
        values[key].append(value)
    indices = {
        key
        for key, each in values.items()
        if type(each[0]) is int and len(set(each)) == len(each) > 1
    }
    return [tuple(item for item in each.items() if item[0] not in indices) for each in described]


def _describe(layer: nn.Module) -> Iterator[tuple[tuple[str, str], Hashable]]:
    for path, module in layer.named_modules():
        yield (path, ""), id(type(module))
        for key, value in vars(module).items():
            if isinstance(value, int | str | None):
                yield (path, key), value
        yield from (((path, key), p.shape) for key, p in module.named_parameters(recurse=False))


def _keep_layers(stack: nn.ModuleList, indices: Sequence[int]) -> None:
    """Keep these layers and renumber them, since a layer's index is its place in the cache."""
    kept = [stack[index] for index in indices]
    del stack[:]
    stack.extend(kept)
    for new, (old, layer) in enumerate(zip(indices, kept, strict=True)):
        for attributes in map(vars, layer.modules()):
            for key, value in attributes.items():
                if re.search("layer_(idx|id|index|num)", key) and value == old:
                    attributes[key] = new
