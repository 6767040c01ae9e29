"""Find a call's peak memory, and what fills it.

Time is counted in steps: an eager op is one, and so is each node of a graph.
"""

import bisect
import collections
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..counts import GIVEN, WORKSPACES
from .allocations import Storage

# The caching allocator rounds every size, and leaves a large block the small rest of its segment.
_SMALLEST, _LARGE, _SEGMENT, _SMALL_REST = 512, 10 << 20, 2 << 20, 1 << 20


@dataclass
class Block:
    """An allocation, and the first and the last step at which it is alive."""

    bytes: int
    first: int
    last: float
    module: str = ""
    use: str = ""  # if it is known from the start
    first_used: int | None = None
    last_used: int = 0


class Peak(NamedTuple):
    by_module: dict[str, int]  # that made the bytes
    by_use: dict[str, int]


def allocated_bytes(size: int) -> int:
    """Return what torch's allocator counts for a request."""
    if size >= _LARGE and -size % _SEGMENT <= _SMALL_REST:
        return size + -size % _SEGMENT
    return size + -size % _SMALLEST


class Lifetimes:
    def __init__(self) -> None:
        self.step = 0
        self._blocks: list[Block] = []
        self._by_storage: dict[Storage, Block] = {}
        self._ticks: list[int] = []  # of the call's actions
        self._ends: list[int] = []  # for each, the last step of a storage that is freed after it
        self._backward_steps: list[int] = []

    def allocate(self, block: Block) -> Block:
        self._blocks.append(block)
        return block

    def reserve(self, size: int) -> None:
        """Add a library's workspace, which stays for the life of the process."""
        self.allocate(Block(size, 0, math.inf, WORKSPACES, "workspaces"))

    def name(self, storage: Storage, block: Block) -> None:
        """Let the storage stand for this block from now on."""
        self._by_storage[storage] = block

    def read(self, storage: Storage, step: int) -> Block:
        block = self._block(storage, step, GIVEN)
        block.last, block.last_used = max(block.last, step), max(block.last_used, step)
        return block

    def write(self, storage: Storage, module: str) -> None:
        self._block(storage, self.step, module)

    def end_action(self, tick: int, steps: int, is_backward: bool) -> None:
        """Note an action that took the last `steps`. A backward graph frees what it has read."""
        first = self.step - steps + 1
        self._ticks.append(tick)
        self._ends.append(first if is_backward else self.step)
        if is_backward:
            self._backward_steps += (first, self.step)

    def _block(self, storage: Storage, step: int, module: str) -> Block:
        if storage not in self._by_storage:
            block = Block(storage.bytes, step, step, module, first_used=step, last_used=step)
            self.name(storage, self.allocate(block))
        return self._by_storage[storage]

    def peak(self, held: Iterable[Storage]) -> Peak:
        """Return the peak. `held` has what outlives the call, and may have any other storage."""
        self._extend_to_frees(set(held))
        changes = collections.Counter[float]()
        for block in self._blocks:
            block.bytes = allocated_bytes(block.bytes)
            changes[block.first] += block.bytes
            changes[block.last + 1] -= block.bytes
        steps = sorted(changes)
        totals = itertools.accumulate(map(changes.__getitem__, steps))
        _, when = max(zip(totals, steps, strict=True), default=(0, 0))
        by_module, by_use = collections.Counter[str](), collections.Counter[str]()
        for block in (each for each in self._blocks if each.first <= when <= each.last):
            by_module[block.module] += block.bytes
            by_use[block.use or self._use_of(block)] += block.bytes
        return Peak(dict(+by_module), dict(+by_use))

    def _extend_to_frees(self, held: set[Storage]) -> None:
        """Let each block live from its allocation to its free, and not only while it is used."""
        if not self._ticks:
            return
        start, end = self._ticks[0], self._ticks[-1]
        for storage in held - self._by_storage.keys():
            if storage.made_at <= end and (storage.freed_at or 0) > start:
                self.name(storage, self.allocate(Block(storage.bytes, self.step, -1, GIVEN)))
        for storage, block in self._by_storage.items():
            freed_at, is_older = storage.freed_at, storage.made_at < start
            if freed_at is not None and freed_at <= start:
                continue  # a CUDA graph replays the use of it
            if is_older:
                block.first = 0
            elif block.first_used is not None or block.module == GIVEN:  # no graph's own buffer
                block.first = min(block.first, self._end(storage.made_at) + 1)
            if freed_at is not None and freed_at <= end + 1:
                block.last = max(block.last, self._end(freed_at))
            stays = is_older and (freed_at is None or freed_at > end)
            if stays or (storage in held and (freed_at or 0) > end + 1):
                block.last = math.inf
            if storage.is_weight:
                block.use = "weights"

    def _end(self, tick: float) -> int:
        """Return the end of the last action before a tick."""
        index = bisect.bisect_left(self._ticks, tick)
        return self._ends[index - 1] if index else 0

    def _use_of(self, block: Block) -> str:
        """Tell what a block is for from when it is used, beside the backward passes."""
        is_older, used = block.first == 0, block.first_used
        if used is None and block.module == GIVEN:
            return "other tensors"
        if self._backward_steps:
            start, end = self._backward_steps[0], self._backward_steps[-1]
            used = block.first if used is None else used
            if used > end:
                return "optimizer state"
            if is_older and used < start and block.last_used > end:
                return "weights"
            if used >= start and block.last >= end and self._is_in_backward(used):
                return "gradients"
        return "inputs and buffers" if is_older else "activations"

    def _is_in_backward(self, step: int) -> bool:
        index = bisect.bisect_left(self._backward_steps, step)
        return index % 2 == 1 or self._backward_steps[index] == step
