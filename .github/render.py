"""Write this repository's padmm workflows from the templates of `padmm init`.

Usage: python .github/render.py
"""

from pathlib import Path

from pytest_padmm.starter import files
from pytest_padmm.starter.installing import Install

WORKFLOWS = files.workflows(
    install=Install(arguments=["torch==2.14.1", "-e '.[dev]'"]),
    python="3.11",
    tests="suites",
    target="cpu,sm_90",
    folders={"results": ".asv/results", "html": ".asv/html"},
)

if __name__ == "__main__":
    for path, text in WORKFLOWS.items():
        (Path(__file__).parents[1] / path).write_text(text)
