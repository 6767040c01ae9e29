"""Facts read from a kernel's PTX."""

import collections
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

_ACCESS = r"\b{}\.global\S*?(?:\.v(\d))?\.[bsuf](\d+)\s"
_ASYNC_COPY = re.compile(r"\bcp\.async\.c[ag]\.shared\.global\S*\s+\[.*?\],\s*\[.*?\],\s*(\w+)")
_MATRIX = re.compile(r"\b(?:mma\.sync|wgmma\.mma_async|tcgen05\.mma)[\w.:]*")


@dataclass(frozen=True)
class Assembly:
    """One kernel's PTX, and a way to get the assembler's log for an architecture."""

    text: str
    ptxas: Callable[[str], str]

    @property
    def loads(self) -> collections.Counter[int]:
        copies = (int(size, 0) for size in _ASYNC_COPY.findall(self.text))
        return self._accesses("ld") + collections.Counter(copies)

    @property
    def stores(self) -> collections.Counter[int]:
        return self._accesses("st")

    @property
    def matrix_instructions(self) -> collections.Counter[str]:
        return collections.Counter(_MATRIX.findall(self.text))

    @property
    def registers(self) -> int:
        return self._logged(r"Used (\d+) registers")

    @property
    def spill_bytes(self) -> int:
        return self._logged(r"(\d+) bytes spill stores")

    def _accesses(self, kind: str) -> collections.Counter[int]:
        found = re.findall(_ACCESS.format(kind), self.text)
        return collections.Counter(int(lanes or 1) * int(bits) // 8 for lanes, bits in found)

    @functools.cached_property
    def _log(self) -> str:
        return self.ptxas(re.findall(r"^\.target (\w+)", self.text, re.MULTILINE)[0])

    def _logged(self, pattern: str) -> int:
        found = re.search(pattern, self._log)
        if not found:
            raise RuntimeError(f"ptxas did not report {pattern!r}:\n{self._log}")
        return int(found[1])
