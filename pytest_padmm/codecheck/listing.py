"""Select lines of generated code, and keep their line numbers."""

import bisect
import difflib
import functools
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .ptx import Assembly

_GRAPH = re.compile(r"# AOT ID: \[.*(forward|backward|inference)")
_CALL = re.compile(r"( *)def (call|partition_\d+)\(")
# A kernel's source is a string, or from torch 2.16 a Triton kernel's is part of the module.
_KERNEL = re.compile(
    r"^(?P<quoted>\w+) = async_compile\.\w+\(.*?(?:'''(?s:.*?)(?:'''|\Z)|$)"
    r"|^import triton\n(?:(?!import triton$|\w+ = async_compile).*\n)*?"
    r"@triton_heuristics\.(?s:.*?)^def (?P<plain>\w+)\(.*"
    r"(?:\n+(?:[ )@]|def (?!call\(|partition_)).*)*",
    re.MULTILINE,
)
_STEP = re.compile(
    r"^ +(?:\w+ = )?(?:(empty_strided\w*\(.*\))|(extern_kernels\.\w+)\("
    r"|((?:triton|cpp)_\w+?)_\d+(?:\.run)?\()"
)
_SHOWN_WIDTH, _SHOWN_LINES = 160, 8


def outline(text: str) -> list[str]:
    """List what generated code allocates and launches, without buffer names or kernel numbers."""
    steps = map(_STEP.search, text.splitlines())
    return [next(filter(None, step.groups())) for step in steps if step]


class Source:
    """The whole text, saved to a file when its path is first asked for."""

    def __init__(self, text: str, assemble: Callable[[str], Assembly] | None = None) -> None:
        self.text = text
        self.assemble = assemble and functools.cache(assemble)
        self.lines = text.splitlines()

    @functools.cached_property
    def path(self) -> Path:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="padmm-code-", suffix=".py", delete=False
        ) as file:
            file.write(self.text)
        return Path(file.name)


@dataclass(frozen=True)
class Listing:
    """A selection of a source's lines, by index."""

    source: Source
    indices: tuple[int, ...]
    title: str

    @functools.cached_property
    def text(self) -> str:
        return "\n".join(line for _, line in self)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return ((index, self.source.lines[index]) for index in self.indices)

    def select(self, indices: Iterable[int], title: str) -> "Listing":
        return Listing(self.source, tuple(indices), title)

    def phase(self, backward: bool) -> "Listing":
        kept, in_backward = [], False
        for index, line in self:
            if header := _GRAPH.match(line):
                in_backward = header[1] == "backward"
            if in_backward == backward:
                kept.append(index)
        return self.select(kept, "the backward code" if backward else "the forward code")

    def calls(self) -> "Listing":
        kept, indent = [], None
        for index, line in self:
            if header := _CALL.match(line):
                indent = header[1] + " "
            elif indent and line.strip() and not line.startswith(indent):
                indent = None
            if indent:
                kept.append(index)
        return self.select(kept, "the call functions")

    def kernels(self) -> Iterator[tuple[str, "Listing"]]:
        starts = [0, *itertools.accumulate(len(line) + 1 for _, line in self)]
        for found in _KERNEL.finditer(self.text):
            first, last = (bisect.bisect(starts, at) - 1 for at in (found.start(), found.end() - 1))
            name = found["quoted"] or found["plain"]
            yield name, self.select(self.indices[first : last + 1], f"kernel {name}")

    def index_at(self, position: int) -> int:
        """Return the index of the source line that holds a position of `text`."""
        return self.indices[min(self.text.count("\n", 0, position), len(self.indices) - 1)]

    def nearest(self, sought: str) -> list[int]:
        """Return the indices of the three lines that are most like the text."""
        matcher = difflib.SequenceMatcher(b=sought, autojunk=False)

        def likeness(index: int) -> tuple[int, float]:
            matcher.set_seq1(self.source.lines[index].strip()[: 4 * _SHOWN_WIDTH])
            blocks = matcher.get_matching_blocks()
            return sum(block.size**2 for block in blocks), matcher.ratio()

        return sorted(sorted(self.indices, key=likeness, reverse=True)[:3])

    def show(self, indices: Iterable[int]) -> str:
        return "\n".join(
            f"  {index + 1:>5} | {self.source.lines[index].strip()[:_SHOWN_WIDTH]}"
            for index in itertools.islice(dict.fromkeys(indices), _SHOWN_LINES)
        )
