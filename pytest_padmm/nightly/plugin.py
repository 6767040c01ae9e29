"""The asv plugin: register the GPU as the machine, and add the `padmm` environment type.

That environment "installs" a commit by checking it out and running its gate once, with this
interpreter's packages.
"""

import atexit
import functools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv import environment, machine, util

from .. import launch
from ..errors import BaselineError, UsageError
from ..gate.schema.reports import Report
from ..launch.checkout import Checkout
from ..launch.history import GitHistory
from ..rules.gpus import gpu_folder
from . import measures, suite, tolerances

_PYTEST_OPTIONS = ("-o", "verbosity_test_cases=1", "--tb=line", "-p", "pytest_padmm.plugin.warm_up")
_TEST = re.compile(r"^test_|_test\.py$|^conftest\.py$")


@dataclass
class History:
    """The results that one asv command has measured so far."""

    # Set when results are filed under PyTorch's commits: the tests run here, with no checkout.
    workloads: Path | None = None
    tree: GitHistory | None = None  # the user's working tree, unless asv's `repo` is a URL
    started: bool = False
    # For each environment, a function that runs its gate at a commit, with more options.
    gates: dict[str, Callable[[str, list[str]], Report]] = field(default_factory=dict)
    reports: dict[tuple[str, str], Report] = field(default_factory=dict)  # by environment, commit
    listed: suite.Tracks = field(default_factory=dict)  # the first commit's benchmarks


def history(conf: Any) -> History:
    known: History = vars(conf).setdefault("padmm_history", History())
    return known


def setup() -> None:
    """Describe the machine by its GPU alone: a new host name or kernel would start a new history.

    asv calls this for every command. The GPU is looked up only when asv asks for the machine, so
    that `asv compare` and `asv publish` do not import torch.
    """
    tolerances.install()
    machine.Machine.get_unique_machine_name = staticmethod(lambda: gpu_folder(_gpu_name()))
    machine.MachineCollection.get_machine_file_path = staticmethod(_machine_file)


def _gpu_name() -> str:
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"


@functools.cache
def _machine_file() -> str:
    path, gpu = str(_scratch() / "machine.json"), _gpu_name()
    machine.MachineCollection.save(gpu_folder(gpu), {"machine": gpu_folder(gpu), "gpu": gpu}, path)
    return path


@functools.cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="padmm-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _add_generated_files(tree: GitHistory, checkout: Checkout) -> None:
    """Copy what a build wrote into a package, but git does not ignore. Tests are not copied."""
    for name in tree.paths("ls-files", "--others", "--exclude-standard"):
        source, copy = tree.top / name, checkout.top / name
        is_in_package = (copy.parent / "__init__.py").exists() and not _TEST.search(copy.name)
        if is_in_package and source.is_file() and not os.path.lexists(copy):
            shutil.copy2(source, copy)


class Gate(environment.Environment):  # type: ignore[misc]
    tool_name = "padmm"
    matches_python_fallback = False

    def __init__(self, conf: Any, python: str, requirements: Any, variables: Any) -> None:
        import torch

        running = "{}.{}".format(*sys.version_info)
        if python != running or requirements or conf.build_command or conf.install_command:
            raise util.UserError(
                "the padmm environment installs nothing, and runs the Python that runs asv: "
                "drop pythons, build_command, install_command and the matrix's req"
            )
        self._options = getattr(conf, "padmm", [])
        if not (isinstance(self._options, list) and all(isinstance(o, str) for o in self._options)):
            raise util.UserError('"padmm" is a list of arguments for pytest, such as ["tests"]')
        self._history, self._installed = history(conf), ""
        if Path(conf.repo, ".git").exists():
            self._history.tree = GitHistory.around(Path(conf.repo))
        version = "-of-the-commit" if self._history.workloads else str(torch.__version__)
        self._requirements = {"torch": version}  # in the environment's name, and in each result
        super().__init__(conf, python, self._requirements, variables)
        # asv would check out under `env_dir`, where the project's next pytest collects the copy.
        shutil.rmtree(Path(self._path, "project"), ignore_errors=True)
        self._build_root = str(_scratch() / self.hashname / "project")
        conf.benchmark_dir = str(_scratch() / "padmm_suite")
        suite.write_modules(Path(conf.benchmark_dir), measures.UNITS)
        conf.launch_method = conf.launch_method or "forkserver"  # no benchmark touches the GPU

    def _setup(self) -> None:
        os.makedirs(self._path)

    def check_presence(self) -> bool:
        return os.path.isdir(self._path)

    @property
    def installed_commit_hash(self) -> str:
        return self._installed

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        reports, key = self._history.reports, (self.name, commit_hash)
        self._installed, self._history.started = "", True
        self._history.gates[self.name] = functools.partial(self._run_gate, repo)
        try:
            if key not in reports:
                reports[key] = self._run_gate(repo, commit_hash, [])
            tracks = measures.tracks(reports[key])
            if not any(tracks[measure] for measure in tracks.keys() - {"failures"}):
                raise UsageError("; ".join(["nothing was measured", *reports[key].errors]))
        except (UsageError, BaselineError) as error:
            print(f"padmm: {commit_hash[:8]}: {error}", file=sys.stderr)
            raise util.ProcessError(["pytest", *self._options], 1, "", str(error)) from None
        count = len(reports[key].errors) + len(reports[key].other_failures)
        tracks["failures"]["run"] = suite.Track(
            "the run as a whole: failures", "1", count, "failures"
        )
        self._history.listed = self._history.listed or tracks
        suite.write_values(Path(self._path), self._history.listed, tracks)
        self._installed = commit_hash

    def _run_gate(self, repo: Any, commit: str, more_options: list[str]) -> Report:
        print(f"\npadmm: measuring {commit[:8]}", file=sys.stderr, flush=True)
        options = [*_PYTEST_OPTIONS, *self._options, *more_options]
        with tempfile.TemporaryDirectory(prefix="padmm-") as folder:
            # Empty kernel caches, so that no commit's compile is sped up by another's.
            variables = self.env_vars | {
                "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
                "TRITON_CACHE_DIR": f"{folder}/triton",
            }
            if (tree := self._history.tree) and not self._history.workloads:
                checkout = Checkout(tree, commit, Path(folder))
                _add_generated_files(tree, checkout)
                start = checkout.top / self._repo_subdir
                return launch.gate_in_checkout(checkout, start, variables, options)
            start = self._history.workloads or self._asv_checkout(repo, commit)
            variables = launch.importing_from(start) | variables
            return launch.gate(sys.executable, start, variables, Path(folder), options)

    def _asv_checkout(self, repo: Any, commit: str) -> Path:
        self.checkout_project(repo, commit)
        if not (start := Path(self._build_root, self._repo_subdir)).is_dir():
            raise UsageError(f"the commit has no folder {self._repo_subdir}")
        return start

    def run(self, args: list[str], **options: Any) -> Any:
        variables = {**options.pop("env", os.environ), **self._global_env_vars}
        variables["ASV_PYTHONPATH"] = os.environ.get("PYTHONPATH", "")  # or asv drops its entries
        return util.check_output([sys.executable, *args], env=variables, **options)
