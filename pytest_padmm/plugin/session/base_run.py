"""Run tests at the merge base, in a checkout of it, or take their results from the cache."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import msgspec
import pytest

from ...errors import BaselineError, UsageError
from ...gate.compare.kinds import is_timed
from ...gate.schema import reports
from ...gate.schema.base import BaseResults, BaseTest
from ...gate.schema.reports import TestRecord
from ...launch import installed
from ...launch.base_cache import BaseCache
from ...launch.checkout import Checkout
from ...rules.gpus import TARGETS
from ..checks.base import Base
from ..config import base_request, node_ids, options
from .at_base import COLLECTION

_OUTPUT_LINES = 12


class BaseRun:
    """`changes` are the files that differ from the base. `show` prints a line of progress."""

    def __init__(
        self,
        config: pytest.Config,
        base: Base,
        changes: Collection[str],
        show: Callable[[str], None],
    ) -> None:
        self._config, self._base, self._show = config, base, show
        self._changed = {base.history.top / name for name in changes}
        self._options, self._variables = config.stash[options.KEY], config.stash[options.VARIABLES]
        self.was_cached = False

    def results(self, files: Mapping[str, str], tests: set[str], targets: list[str]) -> BaseResults:
        """Return the results of `tests`. `files` has the path of each module that the base has."""
        chosen, top = self._options, self._base.history.top
        facts = (
            (str(self._config.invocation_params.dir), installed.other_packages(top)),
            (targets, chosen.nightly, chosen.watch, chosen.autotuner, _own_arguments(self._config)),
        )
        cache = BaseCache(self._base.history, self._base.commit, self._variables, facts)
        self._config.add_cleanup(cache.finish)
        if self._config.getoption("cacheclear", False):
            cache.clear()
        known = cache.read()
        unknown = {key for key in tests - known.tests.keys() if _may_exist(key, files, known)}
        needed = {_module(key) for key in unknown} | (files.keys() - known.modules.keys())
        self.was_cached = bool(files) and not needed
        if needed:
            self._show(f"running the tests at the base, {self._base.commit[:7]}")
            try:
                checkout = Checkout(self._base.history, self._base.commit, self._base.folder)
                paths = {name: str(checkout.path(Path(files[name]))) for name in sorted(needed)}
                found, lasting = self._run(checkout, paths, unknown, targets)
                reads = checkout.outside_reads()
                self._require_own_files(checkout, reads)
                cache.add(lasting, reads)
            except (UsageError, BaselineError) as error:
                failed = BaseTest(failure=str(error))
                found = BaseResults(tests=dict.fromkeys(unknown, failed))
            known.update(found)
        return known

    def _run(
        self, checkout: Checkout, files: dict[str, str], tests: set[str], targets: list[str]
    ) -> tuple[BaseResults, BaseResults]:
        """Return all the results, and those that another run would repeat."""
        folder, chosen, tree = self._base.folder, self._options, str(self._base.history.top)
        settings = (targets, chosen.nightly, chosen.watch, chosen.autotuner)
        request = base_request.BaseRequest(
            str(folder), tree, str(checkout.top), files, tests, *settings
        )
        base_request.write(folder / "request.json", request)
        status, ending = self._run_pytest(checkout)
        if not ((folder / COLLECTION).exists() and (folder / "report.json").exists()):
            raise UsageError(ending)
        for path in (folder / COLLECTION, folder / "report.json"):  # name files as the branch does
            path.write_bytes(
                path.read_bytes().replace(os.fsencode(checkout.top), os.fsencode(tree))
            )
        listed = msgspec.json.decode(
            (folder / COLLECTION).read_bytes(), type=base_request.Collection
        )
        records = reports.read(folder / "report.json")

        found, lasting = BaseResults(), BaseResults()
        for module in files:
            own = [key for key in listed.ids if _module(key) == module]
            wanted = [key for key in tests if _module(key) == module]
            if error := _collection_error(module, listed):
                found.tests |= dict.fromkeys(wanted, BaseTest(failure=error))
            else:
                found.modules[module] = lasting.modules[module] = own
            for key in set(own) & tests:
                name, is_off = listed.ids[key], key in listed.switched_off
                if name in records.tests:
                    record = records.tests[name]
                elif name in records.other_failures:
                    record = TestRecord("failed", records.other_failures[name])
                elif chosen.watch and status in (0, 1):  # it compiled nothing
                    record = TestRecord("passed")
                else:
                    record = TestRecord("failed", ending)
                found.tests[key] = _base_test(record, is_off)
                if _is_repeatable(record, is_off):
                    lasting.tests[key] = found.tests[key]
        return found, lasting

    def _run_pytest(self, checkout: Checkout) -> tuple[int, str]:
        """Run pytest with the user's arguments. Return its status, and describe how it ended."""
        config, folder = self._config, self._base.folder
        start = checkout.path(config.invocation_params.dir)
        start.mkdir(parents=True, exist_ok=True)
        own = [
            f"--padmm-at-base={folder / 'request.json'}",
            f"--rootdir={checkout.path(config.stash[node_ids.ROOT])}",
            f"--basetemp={folder / 'pytest'}",
            *("--maxfail=0", "--continue-on-collection-errors", "--tb=short", "--color=no"),
        ]
        if config.pluginmanager.has_plugin("cacheprovider"):
            own.append(f"--override-ini=cache_dir={folder / 'pytest-cache'}")
        if config.inipath and checkout.path(config.inipath) == config.inipath:
            own.append(f"--config-file={config.inipath}")  # it lies above the repository
        words = [checkout.word(str(each)) for each in config.invocation_params.args]
        end = words.index("--") if "--" in words else len(words)
        # `python -m pytest` can import from its folder, and `pytest` cannot.
        imports_here = {"", str(config.invocation_params.dir)} & set(sys.path)
        python = [sys.executable] if imports_here else [sys.executable, "-P"]
        done = subprocess.run(
            [*python, "-m", "pytest", *words[:end], *own, *words[end:]],
            cwd=start,
            env=checkout.variables(self._variables) | {"GITHUB_STEP_SUMMARY": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output = done.stdout.decode(errors="replace").replace(f"{checkout.top}{os.sep}", "")
        last = output.strip().splitlines()[-_OUTPUT_LINES:]
        return done.returncode, "\n".join([f"pytest exited with status {done.returncode}:", *last])

    def _require_own_files(self, checkout: Checkout, reads: set[Path]) -> None:
        if path := min(filter(checkout.has_own, reads & self._changed), default=None):
            raise UsageError(
                f"it read {path}, which the branch has changed, in place of its own copy: "
                "name that file by a relative path"
            )


def _module(key: str) -> str:
    return key.partition("::")[0]


def _may_exist(key: str, files: Collection[str], known: BaseResults) -> bool:
    return _module(key) in files and key in known.modules.get(_module(key), [key])


def _collection_error(module: str, listed: base_request.Collection) -> str | None:
    for node, error in listed.failed.items():
        if node in ("", ".") or f"{module}/".startswith(f"{_module(node)}/"):
            return f"{module} was not collected:\n{error}"
    return None


def _base_test(record: TestRecord, is_switched_off: bool) -> BaseTest:
    """Convert a test's record. A skip with a condition is a failure, since the branch ran it."""
    test = BaseTest(record.result.observed) if record.result else BaseTest()
    if record.outcome == "passed":
        return test
    if record.outcome == "xfailed" or is_switched_off:
        return msgspec.structs.replace(test, skip=record.detail)
    why = f"it was skipped: {record.detail}" if record.outcome == "skipped" else record.detail
    return msgspec.structs.replace(test, failure=why)


def _is_repeatable(record: TestRecord, is_switched_off: bool) -> bool:
    """Return whether a result needed no GPU, and no passing trouble can have caused it."""
    on_gpu = record.result and record.result.place.folder not in set(TARGETS) - {"cuda"}
    if on_gpu or any(is_timed(each.kind) for each in record.findings):
        return False
    if record.outcome == "skipped":
        return is_switched_off or record.detail in record.cannot_tell
    return record.outcome != "failed"


def _own_arguments(config: pytest.Config) -> list[str]:
    """Return the arguments that may change a result, and not only the selection or the output."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    valued = "-k -m -n -r --dist --deselect --ignore --maxfail --tb --color --durations --basetemp"
    valued += " --junitxml --junit-xml --splits --group --shard-id --num-shards --padmm-base"
    valued += " --padmm-report --padmm-shard --padmm-threshold --padmm-missing --padmm-target"
    for option in valued.split():
        parser.add_argument(option, nargs="?")
    plain = "-q -v -x -s --lf --ff --cache-clear --padmm --padmm-update --padmm-update-new"
    for option in plain.split():
        parser.add_argument(option, action="count")
    parser.exit_on_error = False
    words = list(map(str, config.invocation_params.args))
    try:
        words = parser.parse_known_args(words)[1]
    except argparse.ArgumentError:
        return words
    return [word for word in words if word not in config.args]
