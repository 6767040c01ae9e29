"""Write plain text into Markdown or HTML, so that it stays text. Names get the font of code."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from markupsafe import Markup, escape

_MOST_OF_ONE_LINE, _MOST_OF_ONE_BLOCK = 600, 6_000
# Markdown or GitHub could read a word with one of these as markup, a link, a mention or a formula.
_CODE = re.compile(r"[_*`\[\]<>&|$@#~\\]|://|www\.|:[\w+-]+:|\.py\b|^--\w")
_INTERVAL = re.compile(r"\[[\d.]+,|[\d.]+\][,;]?")  # a half of one
_STARTS_A_BLOCK = re.compile(r"[-+=:]+|\d+[.)]")
_WORD = re.compile(r"(\(?)(.*?)([,.:;)]*)")  # with the punctuation around it


@dataclass
class Bullet:
    """A line of text, and the lines that are indented under it."""

    title: str
    details: list[str] = field(default_factory=list)


def notes(lines: Iterable[str]) -> list[Bullet]:
    found: list[Bullet] = []
    for line in "\n".join(lines).splitlines():
        if found and line.startswith(" "):
            found[-1].details.append(line.strip())
        elif line.strip():
            found.append(Bullet(line.strip()))
    return found


def markdown_text(text: str) -> str:
    return "".join(markdown_code(part) if is_code else part for part, is_code in _parts(text))


def html_text(text: str) -> Markup:
    code = Markup("<code>{}</code>")
    parts = (code.format(part) if is_code else escape(part) for part, is_code in _parts(text))
    return Markup().join(parts)


def markdown_code(text: str) -> str:
    text = _one_line(text)
    ticks = _backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def markdown_cell(markdown: str) -> str:
    """Keep a pipe from ending a table's cell, as it would even within code."""
    return markdown.replace("|", r"\|")


def fenced(text: str, language: str = "text", most: int = _MOST_OF_ONE_BLOCK) -> str:
    """Put text in a code block, with a fence longer than any run of backticks inside it."""
    if len(text) > most:
        text = text[:most] + "\n[cut]"
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MOST_OF_ONE_LINE else f"{text[:_MOST_OF_ONE_LINE]}…"


def _parts(text: str) -> Iterator[tuple[str, bool]]:
    """Split text into prose and code, and say which each part is."""
    for index, word in enumerate(_one_line(text).split(" ")):
        if index:
            yield " ", False
        if word == "->":
            yield "→", False
        elif not index and _STARTS_A_BLOCK.fullmatch(word):
            yield word, True
        elif (
            _CODE.search(word)
            and not _INTERVAL.fullmatch(word)
            and (found := _WORD.fullmatch(word))
        ):
            opening, name, closing = found.groups()
            if "(" in name and closing.startswith(")"):
                name, closing = f"{name})", closing[1:]
            if re.fullmatch("`[^`]+`", name):
                name = name[1:-1]
            yield from ((opening, False), (name, True), (closing, False))
        else:
            yield word, False
