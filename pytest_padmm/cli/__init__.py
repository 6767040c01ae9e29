"""The `padmm` command. It exits with 1 on a regression, and with 4 on misuse, as pytest does."""

import argparse
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..credentials import without_credentials
from ..errors import BaselineError, TorchChangedError, UsageError
from . import accept, audit, calibrate, compare, doctor, init, merge, nightly

_MISUSE = 4
_PASSING_ON = (
    "Arguments for a script or for pytest go after --. "
    "Poetry drops the first --, so write: poetry run -- padmm ..."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().strip()}")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="padmm", description="Gate, track and audit compiled PyTorch models.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for module in (accept, audit, calibrate, compare, doctor, init, merge, nightly):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.declare(command)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args, unknown = parser().parse_known_args(words[:split])
        if unknown:
            raise UsageError(f"unrecognized arguments: {' '.join(unknown)}\n{_PASSING_ON}")
        args.pytest_args = words[split + 1 :]
        return int(args.run(args))
    except (UsageError, BaselineError, TorchChangedError, OSError) as error:
        print(without_credentials(f"padmm: {error}"), file=sys.stderr)
        return _MISUSE
