import compileall
import gc
import importlib.metadata
import json
import os
import re
import sys
from pathlib import Path

import pytest
import torch
import torch._dynamo.symbolic_convert
from _pytest.pytester import SysModulesSnapshot

from pytest_padmm.compile.targets import unmet_need

ROOT = Path(__file__).parents[1]
TESTS = ROOT / "tests"
DATA = TESTS / "data"
TARGET = next(name for name in ("cuda", "sm_90", "cpu") if not unmet_need(name))
NO_GPU = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
SERIES = "torch-" + ".".join(torch.__version__.split(".")[:2])
COMPANIONS = {"padmm", "benchmark", "pytest_cov", "timeout", "xdist", "xdist.looponfail"}
# Each other plugin would slow the start of every scratch run, and `randomly` would reorder it.
NO_OTHER_PLUGINS = " ".join(
    f"-p no:{name}"
    for name in sorted(importlib.metadata.entry_points(group="pytest11").names - COMPANIONS)
)
# Compiling makes so many objects that by default a tenth of the time goes to collecting garbage.
gc.set_threshold(20_000)


def pytest_sessionstart():
    """Compile the package once for all subprocesses, which are not allowed to write bytecode."""
    compileall.compile_dir(ROOT / "pytest_padmm", quiet=2)


@pytest.fixture(scope="session", autouse=True)
def shared_gpu_lock(tmp_path_factory, worker_id):
    """Make the processes that tests start take turns at the GPU with xdist's workers."""
    with pytest.MonkeyPatch.context() as patch:
        if worker_id != "master" and "PADMM_LOCK_DIR" not in os.environ:
            patch.setenv("PADMM_LOCK_DIR", str(tmp_path_factory.getbasetemp().parent))
        yield


class Project:
    """A user's project in a scratch folder, run on the `cpu` target."""

    def __init__(self, pytester, extra=()):
        self.pytester, self.path, self._extra = pytester, pytester.path, extra

    def write(self, **modules):
        self.pytester.makepyfile(**modules)

    def run(self, *args, target="cpu"):
        return self.pytester.runpytest(f"--padmm-target={target}", *self._extra, *args)

    def record(self, *args):
        """Record baselines in this process, as set-up, even if the project runs under xdist."""
        options = ["--padmm-target=cpu", "--padmm", "--padmm-update", *args]
        assert self.pytester.runpytest(*options).ret == 0

    def baseline(self, module="test_a", series=SERIES):
        return self.path / "baselines" / "cpu" / series / f"{module}.json"

    def stored(self, module="test_a", series=SERIES):
        return json.loads(self.baseline(module, series).read_text())["tests"]


@pytest.fixture
def pytester(pytester, monkeypatch):
    """Keep all modules but the project's after a run, since torch cannot be imported twice."""

    def forget_the_project(snapshot):
        folder = f"{pytester.path}{os.sep}"  # pathlib is too slow for thousands of modules
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if module else None
            if isinstance(file, str) and file.startswith(folder):
                del sys.modules[name]
        # Dynamo would guard the next project's `test_a` on this one's.
        torch._dynamo.symbolic_convert._import_module.cache_clear()

    monkeypatch.setattr(SysModulesSnapshot, "restore", forget_the_project)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # tests rewrite files within a second
    finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
    monkeypatch.setattr(sys, "meta_path", finders)  # pygal adds one that warns
    for name in ("CI", "GITHUB_STEP_SUMMARY", "PYTEST_XDIST_WORKER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTEST_ADDOPTS", NO_OTHER_PLUGINS)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield pytester
    forget_the_project(None)


@pytest.fixture
def project(pytester):
    return Project(pytester)


@pytest.fixture(params=[(), ("-n", "2")], ids=["alone", "xdist"])
def any_project(pytester, request):
    return Project(pytester, request.param)


@pytest.fixture(params=[(), ("-n", "1")], ids=["alone", "xdist"])
def small_project(pytester, request):
    """`any_project` with one worker, for a project that would leave a second one idle."""
    return Project(pytester, request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("padmm_target") == "cuda":
            item.add_marker("gpu")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    """Fail a test that a simulated GPU cannot run: it has found a bug, and must not just skip."""
    report = yield
    is_skip = report.skipped and isinstance(report.longrepr, tuple)
    if is_skip and re.search(r"sm_\d+ cannot tell", report.longrepr[2]):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture
def always_padding():
    from forced_padding import forced_padding

    with forced_padding():
        yield
