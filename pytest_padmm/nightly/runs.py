"""Make a nightly run: measure with asv, keep the results and publish the site."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from asv import util
from asv.commands.publish import Publish
from asv.commands.run import Run
from asv.config import Config
from asv.console import log

from ..errors import UsageError
from ..gate.schema.reports import Report
from ..launch import git
from . import plugin


def run(
    config: Path, pytorch: Path | None, more_options: Sequence[str]
) -> tuple[Report | None, Path]:
    """Return the report, or None if nothing was measured and stored, and the site's folder."""
    pytorch = pytorch and pytorch.resolve()
    with _running_asv(config):
        conf = Config.load(config.name)
        if conf.environment_type != plugin.Gate.tool_name:
            raise UsageError(f'{config} needs "environment_type": "{plugin.Gate.tool_name}"')
        if isinstance(options := getattr(conf, "padmm", []), list):
            conf.padmm = [*options, *more_options, "-p", "no:padmm-summary"]  # we print our own
        commit = _track_pytorch(pytorch, conf) if pytorch else "HEAD"
        plugin.setup()
        site = Path(conf.html_dir).resolve()
        try:
            failed = Run.run(conf, f"{commit}^!", record_samples=True, show_stderr=True)
        except util.UserError as error:
            if not plugin.history(conf).started:
                raise
            log.error(str(error))
            return None, site
        Publish.run(conf)
    reports = plugin.history(conf).reports.values()
    return None if failed else max(reports, key=lambda report: report.is_red), site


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
    commit, in_checkout = str(torch.version.git_version), ("-C", str(checkout))
    if not git(*in_checkout, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}"):
        raise UsageError(f"{checkout} lacks {commit}, the commit of torch {torch.__version__}")
    # asv publishes only tagged commits, and those on the branch's first-parent line.
    on_branch = git(*in_checkout, "rev-list", "--first-parent", "HEAD").split()
    if commit not in on_branch and not git(*in_checkout, "tag", "--points-at", commit):
        raise UsageError(f"{commit} has no tag: check out a branch of {checkout} that holds it")
    plugin.history(conf).workloads = Path(conf.repo, conf.repo_subdir).resolve()
    conf.project, conf.repo, conf.branches = "pytorch", str(checkout), ["HEAD"]
    conf.show_commit_url = "https://github.com/pytorch/pytorch/commit/"
    conf.results_dir, conf.html_dir = f"{conf.results_dir}-pytorch", f"{conf.html_dir}-pytorch"
    return commit
