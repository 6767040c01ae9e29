"""The process that runs a script: confine it, run it on its target, and stop it once it is warm."""

import ctypes
import faulthandler
import json
import os
import pickle
import signal
import sys
from pathlib import Path

from .request import Exchange
from .sandbox import landlock, libraries, refusals
from .sandbox.diverted_files import DivertedFiles

_SET_PARENT_DEATH_SIGNAL = 1


def main(folder: str) -> None:
    faulthandler.enable()  # so that a crash leaves its line in the output
    exchange = Exchange(Path(folder))
    request, writable, has_landlock = pickle.loads(exchange.request.read_bytes())
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    log = os.open(exchange.held_back, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(verb: str, what: str) -> None:
        os.write(log, f"{json.dumps([verb, what])}\n".encode())

    if has_landlock:
        landlock.allow_writes_only_in(writable)
    files = DivertedFiles(exchange.mirror, writable, note)
    files.install()
    refusals.install(files, has_landlock, note)

    from .running import run_until_warm  # torch starts threads, which must come after Landlock

    with libraries.switched_off(files, note):
        run_until_warm(request, exchange)


if __name__ == "__main__":
    main(sys.argv[1])
