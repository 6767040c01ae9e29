"""Make a nightly run: measure with asv, publish the site, and find each regression's commit."""

import contextlib
import functools
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from asv import util
from asv.commands.publish import Publish
from asv.commands.run import Run
from asv.config import Config
from asv.console import log

from ..errors import BaselineError, UsageError
from ..gate.schema import reports
from ..gate.schema.reports import Report
from ..launch.history import GitHistory
from . import blame, plugin


def run(
    config: Path, pytorch: Path | None, more_options: Sequence[str], search_s: float
) -> tuple[Report, Path | None]:
    """Return the report, and the site's folder unless nothing was measured and stored."""
    pytorch = pytorch and pytorch.resolve()
    with _running_asv(config):
        conf = Config.load(config.name)
        if conf.environment_type != plugin.Gate.tool_name:
            raise UsageError(f'{config} needs "environment_type": "{plugin.Gate.tool_name}"')
        if isinstance(options := getattr(conf, "padmm", []), list):
            conf.padmm = [*options, *more_options, "-p", "no:padmm-summary"]  # we print our own
            if not pytorch and Path(conf.repo, ".git").exists():
                conf.padmm.append("--padmm-missing-is-new")
        commit = _track_pytorch(pytorch, conf) if pytorch else "HEAD"
        plugin.setup()
        history, site = plugin.history(conf), None
        try:
            if not Run.run(conf, f"{commit}^!", record_samples=True, show_stderr=True):
                Publish.run(conf)
                site = Path(conf.html_dir).resolve()
        except util.UserError as error:
            if not history.started:
                raise
            log.error(str(error))
        if not history.gates:
            raise UsageError(f"asv started no run with {config}")
        by_environment = dict.fromkeys(history.gates, _without_tests("pytest did not start"))
        by_environment |= {name: report for (name, _), report in history.reports.items()}
        name, report = max(by_environment.items(), key=lambda each: each[1].is_red)
        if history.tree and not pytorch:
            measured = {path.name[:8] for path in Path(conf.results_dir).glob("*/*.json")}
            measure = functools.partial(_measure_again, history.gates[name], report)
            report = blame.with_commits(report, history.tree, measured, measure, search_s)
    if site is None:
        report.errors.append("nothing was measured, or asv could not store it")
    return report, site


def _measure_again(
    gate: Callable[[str, list[str]], Report], tonight: Report, commit: str, tests: Collection[str]
) -> Report:
    """Run some tests at a commit, or all of them if none is named."""
    # pytest deselects by prefix.
    others = [name for name in tonight.tests if not any(each.startswith(name) for each in tests)]
    options = [f"--deselect={name}" for name in others] if tests else []
    try:
        return gate(commit, [*options, "--continue-on-collection-errors"])
    except (UsageError, BaselineError) as error:
        return _without_tests(str(error))


def _without_tests(error: str) -> Report:
    return Report(reports.FORMAT, {}, {}, [error])


@contextlib.contextmanager
def _running_asv(config: Path) -> Iterator[None]:
    """Enter the config's folder, quieten asv, and turn its errors into usage errors."""
    if not config.is_file():
        raise UsageError(f"there is no {config}: padmm init writes one")
    log.enable(False)
    try:
        # At its default level asv prints a line for each benchmark.
        with contextlib.chdir(config.parent), log.set_level(logging.WARNING):
            yield
    except (util.UserError, util.ProcessError) as error:
        raise UsageError(f"asv: {error}") from None
    finally:
        log.flush()


def _track_pytorch(checkout: Path, conf: Any) -> str:
    """Make PyTorch the project, and return the commit of the installed torch."""
    commit, history = str(torch.version.git_version), GitHistory(checkout)
    if not history.commit(commit):
        raise UsageError(f"{checkout} lacks {commit}, the commit of torch {torch.__version__}")
    # asv publishes only tagged commits, and those on the branch's first-parent line.
    on_branch = history.git("rev-list", "--first-parent", "HEAD").split()
    if commit not in on_branch and not history.git("tag", "--points-at", commit):
        raise UsageError(f"{commit} has no tag: check out a branch of {checkout} that holds it")
    plugin.history(conf).workloads = Path(conf.repo, conf.repo_subdir).resolve()
    conf.project, conf.repo, conf.branches = "pytorch", str(checkout), ["HEAD"]
    conf.show_commit_url = "https://github.com/pytorch/pytorch/commit/"
    conf.results_dir, conf.html_dir = f"{conf.results_dir}-pytorch", f"{conf.html_dir}-pytorch"
    return commit
