"""Choose the targets that a test runs on."""

from typing import TYPE_CHECKING

import pytest

from ... import garbage_collector
from ...errors import TorchChangedError
from ...rules.gpus import GPUS, target_named
from . import marker, options, warning_filters

if TYPE_CHECKING:
    from ...compile.targets import Target

_CHOSEN = pytest.StashKey[list[str]]()
OPENED = pytest.StashKey[tuple[str, str]]()  # a test's target: its name and description


def require_named(names: list[str]) -> None:
    """Refuse a named target that does not work, so that a GPU job cannot pass without its GPU."""
    for name in names:
        if name != "auto" and (need := _unmet_need(name)):
            raise pytest.UsageError(f"--padmm-target {name}: {need}")


def raise_if_unusable(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Raise the usage error, if any, that `parametrize` had to suppress."""
    if any("padmm_target" in getattr(item, "fixturenames", ()) for item in items):
        chosen(config)


def chosen(config: pytest.Config) -> list[str]:
    """Return the run's targets, with `auto` expanded."""
    if _CHOSEN not in config.stash:
        names = []
        for name in config.stash[options.KEY].targets:
            names += _auto() if name == "auto" else [target_named(name)]
        config.stash[_CHOSEN] = list(dict.fromkeys(names))
    return config.stash[_CHOSEN]


def parametrize(metafunc: pytest.Metafunc) -> None:
    if "padmm_target" not in metafunc.fixturenames:
        return
    warning_filters.tolerate_torch()
    try:
        allowed = _allowed(metafunc.definition)
        names = chosen(metafunc.config)
    except pytest.UsageError:
        return  # raised again when collection ends, where it gives exit status 4
    if "_padmm_needs_gpu" in metafunc.fixturenames:
        names = ["cuda"]
    elif "gpu_step" in metafunc.fixturenames:
        allowed = tuple(name for name in allowed or ("cuda", *GPUS) if name != "cpu") or ("cuda",)
        names = [name for name in names if name in allowed] or list(allowed[:1])
    elif allowed:
        # With none in common the test is still listed, and skipped with the reason.
        names = [name for name in names if name in allowed] or list(allowed[:1])
    metafunc.parametrize("padmm_target", names, indirect=True)


def open_target(request: pytest.FixtureRequest) -> "Target":
    """Return the test's target, or skip with the reason."""
    from ...compile.targets import target

    warning_filters.tolerate_torch()
    config, needs = request.config, marker.read(request.node)
    name = getattr(request, "param", None) or chosen(config)[0]
    if need := _unmet_need(name):
        pytest.skip(f"needs {name}: {need}")
    if name not in chosen(config):
        pytest.skip(f"needs {name}, which is not a chosen target")
    if (allowed := _allowed(request.node)) and name not in allowed:
        pytest.skip(f"runs on {', '.join(allowed)} only")

    worker = getattr(config, "workerinput", {}).get("workerid", "gw0")
    opened = target(name, int("".join(filter(str.isdigit, worker)) or 0))
    if needs.capability and (opened.capability or (0, 0)) < needs.capability:
        pytest.skip("needs compute capability {}.{}".format(*needs.capability))
    if needs.memory_gb and opened.memory_bytes < needs.memory_gb * 1e9:
        pytest.skip(f"needs {needs.memory_gb:g} GB of memory")
    request.node.stash[OPENED] = (name, opened.description)
    return opened


def _allowed(item: pytest.Item) -> tuple[str, ...]:
    return tuple(map(target_named, marker.read(item).targets or ()))


def _auto() -> list[str]:
    if not _unmet_need("cuda"):
        return ["cuda"]
    return ["cpu"] if _unmet_need("sm_90") else ["cpu", "sm_90"]


def _unmet_need(name: str) -> str | None:
    try:
        with garbage_collector.paused():  # which speeds up importing torch
            from ...compile.targets import unmet_need
    except TorchChangedError as error:
        raise pytest.UsageError(str(error)) from None
    return unmet_need(name)
