"""Open a page in headless Chromium."""

import contextlib
import functools
import http.server
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

LIBRARIES = Path(__file__).parent / "site" / "node_modules"
_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync")


def opened(address, screenshot):
    """The page's markup once its scripts have run."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    command = [chromium, "--headless", "--disable-gpu", "--no-first-run", *_QUIET]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    command += [f"--user-data-dir={screenshot}.profile", f"--screenshot={screenshot}"]
    command += ["--window-size=1100,800", "--virtual-time-budget=5000", "--dump-dom", address]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert screenshot.stat().st_size
    return shown.stdout


@contextlib.contextmanager
def serving_asv_site(folder):
    """With local copies of the libraries that the site would load from the network."""
    if not LIBRARIES.is_dir():
        pytest.skip("needs npm install in tests/site")

    def local(found):
        name = re.sub(r"-[\d.]+(?=\.)|\.min", "", found[2])
        copies = sorted(LIBRARIES.glob(f"*/dist/**/{name}")) or sorted(LIBRARIES.rglob(name))
        shutil.copy(copies[0], folder)
        return f'{found[1]}="{name}"'

    index = folder / "index.html"
    remote = r'(src|href)="https://[^"]*/([^"/]+)" integrity="[^"]*"'
    index.write_text(re.sub(remote, local, index.read_text()))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/index.html"
        server.shutdown()
