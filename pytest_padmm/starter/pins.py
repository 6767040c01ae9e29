"""Arguments for pip that give a CI runner the versions that are installed here."""

import importlib.metadata
import json
import re
import urllib.parse
import urllib.request
from pathlib import Path

from ..gate.launch import git

_NAME = "pytest-padmm"


def libraries() -> list[str]:
    """Those that decide what is compiled. A build's label, as in 2.11.0+cu128, is not on PyPI."""
    return [
        f"{name}=={found.version.partition('+')[0]}"
        for name in ("torch", "transformers")
        if (found := next(iter(importlib.metadata.distributions(name=name)), None))
    ]


def this_package() -> str:
    """From where pip took it, since the name alone may be another's package on an index."""
    installed = importlib.metadata.distribution(_NAME)
    if not (recorded := installed.read_text("direct_url.json")):
        return f"{_NAME}[asv]=={installed.version}"
    return f"{_NAME}[asv] @ {source(recorded)}"


def source(direct_url: str) -> str:
    """The URL in pip's record. A clone on this machine stands for its origin."""
    record = json.loads(direct_url)
    url: str = record["url"]
    vcs = record.get("vcs_info")
    if url.startswith("file:"):
        folder = Path(urllib.request.url2pathname(urllib.parse.urlsplit(url).path))
        there = ("-C", str(folder))
        origin = git(*there, "remote", "get-url", "origin") if (folder / ".git").exists() else ""
        if public := _as_https(origin):
            return f"git+{public}@{vcs['commit_id'] if vcs else git(*there, 'rev-parse', 'HEAD')}"
    return f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url


def _as_https(remote: str) -> str | None:
    """With no user name or token. A remote that is a path has no such form."""
    over_http = re.fullmatch(r"https?://(?:[^/]*@)?([^/]+)/(.+)", remote)
    found = over_http or re.fullmatch(r"(?:ssh://)?[^/@]+@([^:/]+)(?::\d+/|[:/])(.+)", remote)
    return f"https://{found[1]}/{found[2]}" if found else None
