"""Run tests at the merge base, in a checkout of it, or take their results from the cache."""

import argparse
import os
import subprocess
import sys
from collections.abc import Collection, Mapping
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
from ..checks.base import BASE
from ..config import base_request, node_ids, options
from ..config.base_request import BaseRequest, SharedSettings
from .at_base import COLLECTION, ERROR_LINES


class BaseRun:
    """The run of `tests` at the base. `files` has the path of each module that the base has."""

    def __init__(
        self, config: pytest.Config, files: Mapping[str, str], tests: set[str], targets: list[str]
    ) -> None:
        self._config, self._base, chosen = config, config.stash[BASE], config.stash[options.KEY]
        self._settings = SharedSettings(targets, chosen.nightly, chosen.watch, chosen.autotuner)
        history, start = self._base.history, str(config.invocation_params.dir)
        facts = start, installed.other_packages(history.top), self._settings, _own_arguments(config)
        self._cache = BaseCache(history, self._base.commit, config.stash[options.VARIABLES], facts)
        config.add_cleanup(self._cache.finish)
        if config.getoption("cacheclear", False):
            self._cache.clear()
        known = self.results = self._cache.read()
        self._tests = {key for key in tests - known.tests.keys() if _may_exist(key, files, known)}
        needed = {_module(key) for key in self._tests} | (files.keys() - known.modules.keys())
        self._files = {name: Path(files[name]) for name in sorted(needed)}
        self._running: tuple[subprocess.Popen[bytes], Checkout] | None = None
        self.is_needed, self.was_cached = bool(needed), bool(files) and not needed

    def start(self) -> None:
        try:
            checkout = Checkout(self._base.history, self._base.commit, self._base.folder)
        except UsageError as error:
            self._fail_all(error)
            return
        files = {name: str(checkout.path(path)) for name, path in self._files.items()}
        folder, tree = str(checkout.folder), str(self._base.history.top)
        request = BaseRequest(folder, tree, str(checkout.top), files, self._tests, self._settings)
        base_request.write(checkout.folder / "request.json", request)
        process = _start_pytest(self._config, checkout)
        self._config.add_cleanup(lambda: _end(process))  # in case this run is interrupted
        self._running = process, checkout

    def wait(self) -> BaseResults:
        """Wait for the run, if one was started, and return its results with the cached ones."""
        if self._running:
            process, checkout = self._running
            try:
                self._add_results(checkout, process.wait())
            except (UsageError, BaselineError) as error:
                self._fail_all(error)
            self._running = None
        return self.results

    def _fail_all(self, error: Exception) -> None:
        self.results.tests |= dict.fromkeys(self._tests, BaseTest(failure=str(error)))

    def _add_results(self, checkout: Checkout, status: int) -> None:
        tree, ending = self._base.history.top, _describe_ending(checkout, status)
        answers = checkout.folder / COLLECTION, checkout.folder / "report.json"
        for path in answers:
            if not path.exists():
                raise UsageError(ending)
            # Name files as the branch does.
            path.write_bytes(path.read_bytes().replace(bytes(checkout.top), bytes(tree)))
        listed = base_request.read(answers[0], base_request.Collection)
        report, reads = reports.read(answers[1]), checkout.outside_reads()
        changed = reads & {tree / name for name in self._base.changes}
        if read := min(filter(checkout.has_own, changed), default=None):
            raise UsageError(
                f"it read {read}, which the branch has changed, in place of its own copy: "
                "name that file by a relative path"
            )

        # With --padmm-watch, a test that compiles nothing has no record.
        has_ended = self._settings.watch and status in (0, 1)
        unreported = TestRecord("passed") if has_ended else TestRecord("failed", ending)
        repeatable = BaseResults()
        for module in self._files:
            own = [key for key in listed.ids if _module(key) == module]
            if error := _collection_error(module, listed):
                wanted = (key for key in self._tests if _module(key) == module)
                self.results.tests |= dict.fromkeys(wanted, BaseTest(failure=error))
            else:
                repeatable.modules[module] = own
            for key in self._tests.intersection(own):
                record, is_off = (
                    report.record(listed.ids[key]) or unreported,
                    key in listed.switched_off,
                )
                test = self.results.tests[key] = _base_test(record, is_off)
                if _is_repeatable(record, is_off):
                    repeatable.tests[key] = test
        self.results.update(repeatable)
        self._cache.add(repeatable, reads)


def _start_pytest(config: pytest.Config, checkout: Checkout) -> subprocess.Popen[bytes]:
    """Start pytest in the checkout, with the user's arguments."""
    folder, start = checkout.folder, checkout.path(config.invocation_params.dir)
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
    with (folder / "output").open("wb") as output:
        return subprocess.Popen(
            [*python, "-m", "pytest", *words[:end], *own, *words[end:]],
            cwd=start,
            env=checkout.variables(config.stash[options.VARIABLES]) | {"GITHUB_STEP_SUMMARY": ""},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def _describe_ending(checkout: Checkout, status: int) -> str:
    output = (checkout.folder / "output").read_text(errors="replace")
    last = output.replace(f"{checkout.top}{os.sep}", "").strip().splitlines()[-ERROR_LINES:]
    return "\n".join([f"pytest exited with status {status}:", *last])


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
    """Return whether a result needed no GPU, and is no failure that might not recur."""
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
