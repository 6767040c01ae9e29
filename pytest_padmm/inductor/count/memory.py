"""Peak memory, with each tensor alive from the kernel that writes it to the last that reads it.

When Python lets go of a tensor depends on its garbage collector, so that plays no part here.
"""

import collections
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.multiprocessing.reductions import StorageWeakRef


@dataclass
class Block:
    """One allocation, and the first and the last step at which it is needed."""

    bytes: int
    first: int
    last: float
    module: str = ""


class Timeline:
    def __init__(self) -> None:
        self.step = 0
        self._blocks: list[Block] = []
        self._by_storage: dict[StorageWeakRef, Block] = {}

    def allocate(self, block: Block) -> Block:
        self._blocks.append(block)
        return block

    def name(self, tensor: torch.Tensor, block: Block) -> None:
        """From now on the tensor and its views stand for this block."""
        if storage := _storage(tensor):
            self._by_storage[storage[0]] = block

    def read(self, tensor: torch.Tensor, step: float) -> Block:
        """A tensor that no kernel of the call made is a weight or an input, and stays."""
        block = self._block(tensor, 0, math.inf, "")
        block.last = max(block.last, step)
        return block

    def write(self, tensor: torch.Tensor, module: str) -> None:
        self._block(tensor, self.step, self.step, module)

    def keep(self, tensors: Iterable[torch.Tensor]) -> None:
        for storage in filter(None, map(_storage, tensors)):
            if storage[0] in self._by_storage:
                self._by_storage[storage[0]].last = math.inf

    def _block(self, tensor: torch.Tensor, first: int, last: float, module: str) -> Block:
        if not (storage := _storage(tensor)):
            return Block(0, first, last)
        if storage[0] not in self._by_storage:
            self._by_storage[storage[0]] = self.allocate(Block(storage[1], first, last, module))
        return self._by_storage[storage[0]]

    def peak(self) -> tuple[int, str]:
        """The bytes, and the module that made the largest tensor among them."""
        changes = collections.Counter[float]()
        for block in self._blocks:
            changes[block.first] += block.bytes
            changes[block.last + 1] -= block.bytes
        steps = sorted(changes)
        totals = itertools.accumulate(map(changes.__getitem__, steps))
        most, when = max(zip(totals, steps, strict=True), default=(0, 0))
        made = (each for each in self._blocks if 0 < each.first <= when <= each.last)
        return most, max(made, key=lambda each: each.bytes, default=Block(0, 0, 0)).module


def _storage(tensor: torch.Tensor) -> tuple[StorageWeakRef, int] | None:
    """A weak reference keeps a later storage from having the same identity."""
    if tensor.layout != torch.strided:
        return None
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    return StorageWeakRef(storage), size if isinstance(size, int) else 0
