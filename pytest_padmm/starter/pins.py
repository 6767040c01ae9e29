"""Find the versions that are installed here, and where a runner can get them."""

import contextlib
import importlib.metadata
import json
import re
import urllib.parse

from ..credentials import public_url
from ..launch.history import GitHistory
from ..launch.installed import local_path

NAME = "pytest-padmm"
_TORCH_INDEX = "https://download.pytorch.org/whl"


def version(name: str) -> str:
    """Return an installed version, with any build label such as +cu128, or an empty string."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(name)
    return ""


def torch_index(name: str) -> str | None:
    """Return the index of PyTorch's that has an installed build. PyPI's builds have no label."""
    release, _, label = version(name).partition("+")
    if not re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", label):
        return None
    return f"{_TORCH_INDEX}/nightly/{label}" if "dev" in release else f"{_TORCH_INDEX}/{label}"


def is_from_elsewhere(name: str) -> bool:
    """Return whether a package is not PyPI's: it has a label, or came from a URL or conda."""
    distribution = importlib.metadata.distribution(name)
    is_from_conda = "conda" in (distribution.read_text("INSTALLER") or "")
    has_url = distribution.read_text("direct_url.json") is not None
    return "+" in version(name) or is_from_conda or has_url


def _own_record() -> str | None:
    return importlib.metadata.distribution(NAME).read_text("direct_url.json")


def own_url() -> str | None:
    """Return where pip took this package from, since an index may give its name to another."""
    return source(record) if (record := _own_record()) else None


def own_requirement() -> tuple[str, str | None, str]:
    """Return pip's argument for this package, the URL that it takes as `$padmm_url`, and a note."""
    if not (url := own_url()):
        note = f"could not work out which index {NAME} is from: check that the runner's has it"
        return f"{NAME}=={version(NAME)}", None, note
    if url.removeprefix("git+").startswith("file:"):
        why = "which is on this machine: put a URL that the runner can reach"
    elif json.loads(_own_record() or "{}").get("url", "").startswith("ssh:"):
        why = "since a runner has no ssh key: if that needs a token, put the whole URL with it"
    else:
        why = "with no credential: if it needs one, put the whole URL with it"
    note = f"the workflows install {url}, {why} in the repository secret PADMM_URL"
    return '"$padmm_url"', url, note  # with a name before it, older pips refuse some URLs


def nightly_requirements() -> list[str]:
    lines = (each.partition(";") for each in importlib.metadata.requires(NAME) or ())
    return [requirement.strip() for requirement, _, marker in lines if "asv" in marker]


def source(direct_url: str) -> str:
    """Return the URL in pip's record, with no credential. A local clone gives its origin."""
    record = json.loads(direct_url)
    url, vcs = record["url"], record.get("vcs_info")
    if (folder := local_path(url)) and (folder / ".git").exists():
        clone = GitHistory(folder)
        origin = clone.git("remote", "get-url", "origin", check=False)
        if _as_https(origin).startswith(("http://", "https://")):
            url, vcs = origin, vcs or {"vcs": "git", "commit_id": clone.commit("HEAD")}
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
