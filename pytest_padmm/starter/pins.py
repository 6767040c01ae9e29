"""Arguments for pip that give a CI runner the versions that are installed here."""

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
    """Pin those that decide what is compiled, without a build's label such as +cu128."""
    return [
        f"{name}=={found.version.partition('+')[0]}"
        for name in ("torch", "transformers")
        if (found := next(iter(importlib.metadata.distributions(name=name)), None))
    ]


def own_url() -> str | None:
    """Return where pip took this package from, since its name alone may be another's."""
    recorded = importlib.metadata.distribution(NAME).read_text("direct_url.json")
    return source(recorded) if recorded else None


def source(direct_url: str) -> str:
    """Return the URL in pip's record, with no credential. A local clone stands for its origin."""
    record = json.loads(direct_url)
    url, vcs = record["url"], record.get("vcs_info")
    if url.startswith("file:"):
        folder = Path(urllib.request.url2pathname(urllib.parse.urlsplit(url).path))
        there = ("-C", str(folder))
        origin = git(*there, "remote", "get-url", "origin") if (folder / ".git").exists() else ""
        if _as_https(origin).startswith(("http://", "https://")):
            url, vcs = origin, vcs or {"vcs": "git", "commit_id": git(*there, "rev-parse", "HEAD")}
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
