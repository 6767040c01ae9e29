"""Assertions on generated code."""

import collections
import copy
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn, Self

from . import filecheck
from .listing import Listing, Source
from .ptx import MATRIX_INSTRUCTION, Assembly, accesses, async_copies
from .tokens import whole_tokens


class Code:
    """Generated code. Each check asserts at once and returns the code after its match."""

    def __init__(
        self, text: str | Listing, *, assemble: Callable[[str], Assembly] | None = None
    ) -> None:
        if isinstance(text, str):
            source = Source(text, assemble)
            text = Listing(source, tuple(range(len(source.lines))), "the code")
        elif not isinstance(text, Listing):
            raise TypeError(f"Code takes a string, got {type(text).__name__}")
        self._listing = text
        self._position = 0

    @property
    def text(self) -> str:
        return self._listing.text

    @property
    def path(self) -> Path:
        """A file that holds all the code. The line numbers in failures refer to it."""
        return self._listing.source.path

    @property
    def forward(self) -> "Code":
        return Code(self._listing.phase(backward=False))

    @property
    def backward(self) -> "Code":
        return Code(self._listing.phase(backward=True))

    @property
    def call(self) -> "Code":
        """The functions that allocate buffers and launch kernels."""
        return Code(self._listing.calls())

    @property
    def kernels(self) -> "Kernels":
        return Kernels(self._listing)

    @property
    def ptx(self) -> "Ptx":
        """The Triton kernels in this code, compiled for the target's GPU."""
        __tracebackhide__ = True
        assemble = self._listing.source.assemble
        if assemble is None:
            raise ValueError("PTX needs a GPU: use the code of a run on cuda or an sm_* target")
        kernels = [each for each in self.kernels if "@triton.jit" in each.text]
        if not kernels:
            raise AssertionError(
                f"no PTX: {self._listing.title} has no Triton kernel\nall the code: {self.path}"
            )
        return Ptx([assemble(kernel.text) for kernel in kernels])

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<{self._listing.title}, {len(self._listing.indices)} lines>"

    def check(self, text: str) -> Self:
        """Assert that the text follows."""
        __tracebackhide__ = True
        return self._after(self._find(_literal(text), text).end())

    def check_regex(self, regex: str) -> Self:
        """Assert that a match of the regex follows."""
        __tracebackhide__ = True
        pattern = whole_tokens(regex)
        if re.fullmatch(regex, ""):
            raise ValueError(f"{regex!r} matches the empty string, so it cannot fail")
        return self._after(self._find(pattern, regex).end())

    def check_not(self, text: str, *, until: str | None = None) -> Self:
        """Assert that the text is absent from the rest, or up to `until`, which must follow."""
        __tracebackhide__ = True
        return self.check_count(text, 0, until=until)

    def check_count(self, text: str, count: int, *, until: str | None = None) -> Self:
        """Assert that the text occurs exactly `count` times in the rest, or up to `until`."""
        __tracebackhide__ = True
        if not isinstance(count, int) or count < 0:
            raise ValueError(f"count must be a whole number of at least 0, got {count!r}")
        pattern = _literal(text, forbidden=not count)
        self._require_text()
        end = len(self.text) if until is None else self._find(_literal(until), until).start()
        found = [hit for hit in pattern.finditer(self.text, self._position) if hit.start() < end]
        if len(found) == count:
            return self._after(found[-1].end()) if found else self
        if not found:
            self._fail_missing(f"expected {text!r} {_times(count)}, found none", text)
        problem = f"expected {text!r} {_times(count)}" if count else f"did not expect {text!r}"
        lines = [self._listing.index_at(hit.start()) for hit in found]
        self._fail(f"{problem}, found it {_times(len(found))}", "found at", lines)

    def filecheck(self, directives: str) -> Self:
        """Run LLVM-style `CHECK:` lines on the rest."""
        __tracebackhide__ = True
        self._require_text()
        rest = self.text[self._position :]
        if not rest.strip():
            self._fail("no code is left after the previous match", "it ends at", [self._line()])
        if miss := filecheck.run(rest, directives):
            stop = self._after(self._position + miss.position)
            if miss.sought is not None:
                stop._fail_missing(miss.message, miss.sought)
            self._fail(miss.message, "found at", [stop._line()])
        return self

    def _after(self, position: int) -> Self:
        rest = copy.copy(self)
        rest._position = position
        return rest

    def _line(self) -> int:
        return self._listing.index_at(self._position)

    def _require_text(self) -> None:
        __tracebackhide__ = True
        if not self.text.strip():
            raise AssertionError(
                f"nothing to check: {self._listing.title} is empty\nall the code: {self.path}"
            )

    def _find(self, pattern: re.Pattern[str], shown: str) -> re.Match[str]:
        __tracebackhide__ = True
        self._require_text()
        if found := pattern.search(self.text, self._position):
            return found
        problem = f"expected {shown!r}, found none"
        if earlier := pattern.search(self.text):
            line = self._listing.index_at(earlier.start())
            self._fail(problem, "checks run in order, and it stands earlier", [line])
        self._fail_missing(problem, shown)

    def _fail_missing(self, problem: str, sought: str) -> NoReturn:
        __tracebackhide__ = True
        heading = "nearest lines"
        if sought in self.text[self._position :]:
            heading += " (part of a longer name or number is no match)"
        self._fail(problem, heading, self._listing.nearest(sought))

    def _fail(self, problem: str, heading: str, lines: list[int]) -> NoReturn:
        __tracebackhide__ = True
        start = f" from line {self._line() + 1} on" if self._position else ""
        raise AssertionError(
            f"in {self._listing.title}{start}: {problem}\n"
            f"{heading}:\n{self._listing.show(lines)}\n"
            f"all the code: {self.path}"
        )


class Kernel(Code):
    """The definition of one generated kernel."""

    def __init__(self, name: str, listing: Listing) -> None:
        super().__init__(listing)
        self.name = name


class Kernels(Code):
    """All kernel definitions: code to check as a whole, and a sequence of `Kernel`."""

    def __init__(self, listing: Listing) -> None:
        found = list(listing.kernels())
        lines = (index for _, kernel in found for index in kernel.indices)
        super().__init__(listing.select(lines, "the kernels' code"))
        self._kernels = [Kernel(name, kernel) for name, kernel in found]

    def __len__(self) -> int:
        return len(self._kernels)

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self._kernels)

    def __getitem__(self, index: int) -> Kernel:
        return self._kernels[index]


class Ptx(Code):
    """The PTX of one or more kernels. An instruction counts once, however often it runs."""

    def __init__(self, assemblies: list[Assembly]) -> None:
        super().__init__("\n".join(assembly.text for assembly in assemblies))
        self._assemblies = assemblies

    @property
    def load_widths(self) -> set[int]:
        """The sizes in bytes of the loads and asynchronous copies from global memory."""
        return set(self.loads)

    @property
    def loads(self) -> collections.Counter[int]:
        """The number of loads and asynchronous copies from global memory, by size in bytes."""
        return accesses(self.text, "ld") + async_copies(self.text)

    @property
    def store_widths(self) -> set[int]:
        return set(accesses(self.text, "st"))

    @property
    def matrix_instructions(self) -> collections.Counter[str]:
        """The number of tensor-core instructions, by full name."""
        return collections.Counter(MATRIX_INSTRUCTION.findall(self.text))

    @property
    def registers(self) -> int:
        """The most registers that a thread of any kernel uses."""
        return max(each.read_log(r"Used (\d+) registers") for each in self._assemblies)

    @property
    def spill_bytes(self) -> int:
        return sum(each.read_log(r"(\d+) bytes spill stores") for each in self._assemblies)


def _literal(text: str, forbidden: bool = False) -> re.Pattern[str]:
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"a check needs some text to look for, got {text!r}")
    return whole_tokens(re.escape(text), forbidden)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
