"""Arguments for pip that give a CI runner the versions that are installed here."""

import contextlib
import importlib.metadata
import json
import re
import urllib.parse
import urllib.request
from pathlib import Path

from ..credentials import public_url
from ..launch import git

NAME = "pytest-padmm"


def libraries() -> list[str]:
    """Pin the libraries that decide what is compiled, without a build label such as +cu128."""
    pins = []
    for name in ("torch", "transformers"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            pins.append(f"{name}=={importlib.metadata.version(name).partition('+')[0]}")
    return pins


def own_url() -> str | None:
    """Return where pip took this package from, since an index may give its name to another."""
    recorded = importlib.metadata.distribution(NAME).read_text("direct_url.json")
    return source(recorded) if recorded else None


def source(direct_url: str) -> str:
    """Return the URL in pip's record, with no credential. A local clone gives its origin."""
    record = json.loads(direct_url)
    url, vcs = record["url"], record.get("vcs_info")
    if url.startswith("file:"):
        folder = Path(urllib.request.url2pathname(urllib.parse.urlsplit(url).path))
        in_clone = ("-C", str(folder))
        origin = git(*in_clone, "remote", "get-url", "origin") if (folder / ".git").exists() else ""
        if _as_https(origin).startswith(("http://", "https://")):
            url, vcs = (
                origin,
                vcs or {"vcs": "git", "commit_id": git(*in_clone, "rev-parse", "HEAD")},
            )
    url = public_url(_as_https(url))
    if vcs:
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := record.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    # Nothing is left that a shell or a workflow's expression would act on.
    return urllib.parse.quote(url, safe="%/:@+=#,[]")


def _as_https(url: str) -> str:
    """Rewrite an ssh address, for which a runner has no key."""
    found = re.fullmatch(r"ssh://(?:[^/]*@)?([^:/]+)(?::\d+)?/(.+)", url)
    found = found or re.fullmatch(r"[^/@]+@([^:/]+):(.+)", url)
    return f"https://{found[1]}/{found[2]}" if found else url
