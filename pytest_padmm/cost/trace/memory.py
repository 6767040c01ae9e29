"""Peak memory, with each tensor alive from the kernel that writes it to the last that reads it.

When Python lets go of a tensor depends on its garbage collector, so that plays no part here.
"""

import collections
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..counts import GIVEN


class Storage(NamedTuple):
    """A weak reference holds no memory, and keeps a later storage from having the same identity."""

    identity: StorageWeakRef
    bytes: int


def storage_of(tensor: torch.Tensor) -> Storage | None:
    if tensor.layout != torch.strided:
        return None
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    return Storage(StorageWeakRef(storage), size if isinstance(size, int) else 0)


@dataclass
class Block:
    """One allocation, and the first and the last step at which it is needed."""

    bytes: int
    first: int
    last: float
    module: str = ""


class Lifetimes:
    def __init__(self) -> None:
        self.step = 0
        self._blocks: list[Block] = []
        self._by_storage: dict[StorageWeakRef, Block] = {}

    def allocate(self, block: Block) -> Block:
        self._blocks.append(block)
        return block

    def name(self, storage: Storage, block: Block) -> None:
        """From now on the storage stands for this block."""
        self._by_storage[storage.identity] = block

    def read(self, storage: Storage, step: float) -> Block:
        """A tensor that no kernel of the call made is a weight or an input, and stays."""
        block = self._block(storage, 0, math.inf, GIVEN)
        block.last = max(block.last, step)
        return block

    def write(self, storage: Storage, module: str) -> None:
        self._block(storage, self.step, self.step, module)

    def keep(self, storages: Iterable[Storage]) -> None:
        for storage in storages:
            if storage.identity in self._by_storage:
                self._by_storage[storage.identity].last = math.inf

    def _block(self, storage: Storage, first: int, last: float, module: str) -> Block:
        if storage.identity not in self._by_storage:
            self.name(storage, self.allocate(Block(storage.bytes, first, last, module)))
        return self._by_storage[storage.identity]

    def peak(self) -> dict[str, int]:
        """The bytes at the peak, by the module that made them. Weights and inputs have `GIVEN`."""
        changes = collections.Counter[float]()
        for block in self._blocks:
            changes[block.first] += block.bytes
            changes[block.last + 1] -= block.bytes
        steps = sorted(changes)
        totals = itertools.accumulate(map(changes.__getitem__, steps))
        _, when = max(zip(totals, steps, strict=True), default=(0, 0))
        alive = collections.Counter[str]()
        for block in (each for each in self._blocks if each.first <= when <= each.last):
            alive[block.module] += block.bytes
        return dict(+alive)
