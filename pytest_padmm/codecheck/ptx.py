"""Read memory accesses, tensor-core instructions and register use from PTX."""

import collections
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

_ACCESS = r"\b{}\.global\S*?(?:\.v(\d))?\.[bsuf](\d+)\s"
_ASYNC_COPY = re.compile(r"\bcp\.async\.c[ag]\.shared\.global\S*\s+\[.*?\],\s*\[.*?\],\s*(\w+)")
MATRIX_INSTRUCTION = re.compile(r"\b(?:mma\.sync|wgmma\.mma_async|tcgen05\.mma)[\w.:]*")


def accesses(ptx: str, instruction: str) -> collections.Counter[int]:
    """Count the `ld` or `st` instructions on global memory, by their width in bytes."""
    found = re.findall(_ACCESS.format(instruction), ptx)
    return collections.Counter(int(lanes or 1) * int(bits) // 8 for lanes, bits in found)


def async_copies(ptx: str) -> collections.Counter[int]:
    return collections.Counter(int(size, 0) for size in _ASYNC_COPY.findall(ptx))


@dataclass(frozen=True)
class Assembly:
    """A kernel's PTX, and a function that returns the assembler's log for an architecture."""

    text: str
    ptxas: Callable[[str], str]

    @functools.cached_property
    def _log(self) -> str:
        return self.ptxas(re.findall(r"^\.target (\w+)", self.text, re.MULTILINE)[0])

    def read_log(self, pattern: str) -> int:
        """Return the number that the pattern captures in the assembler's log."""
        found = re.search(pattern, self._log)
        if not found:
            raise RuntimeError(f"ptxas did not report {pattern!r}:\n{self._log}")
        return int(found[1])
