"""One test's dealings with its baselines."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

import pytest
import torch

from ..._torch import eager
from ...errors import BaselineError
from ...gate.compare.kind import CheckKind, Context, R
from ...gate.schema.baselines import Entry, Place
from ...gate.schema.results import Finding, Samples, Status, TestResult
from ...gate.store import Store, Stored
from ...harness.run import Run
from ...inductor.targets import Target
from ...rules.operands import dtype_name
from ...timing.samples import Measurement
from ..config import marker, node_ids, options, shipped
from . import deferred, environment
from .stash import RESULT, STORES


class BaselineChecks:
    def __init__(self, request: pytest.FixtureRequest, target: Target) -> None:
        self._item, config = request.node, request.config
        self._options = config.stash[options.KEY]
        self.threshold = marker.threshold(self._item)
        module = node_ids.module_name(config, self._item.path)
        place = Place(environment.folder(target), module, node_ids.test_name(self._item))
        self.versions = environment.versions(target.name == "cuda")
        self._result = self._item.stash[RESULT] = TestResult(place, self.versions, [], Entry())
        self._names: dict[str, list[str]] = collections.defaultdict(list)

        own, packaged = config.stash[STORES]
        added = self._item.path.resolve() in shipped.suite_files(self._options.suites)
        self._stores: list[Store] = [own, packaged] if added else [own]
        deferred.add(request, lambda: list(map(deferred.Departure, self._faults())))

    def check(self, kind: CheckKind[R], name: str | None, now: R, fn: object = None) -> None:
        """Record `now`, or compare it with its baseline. `fn` is the function that it is of."""
        __tracebackhide__ = True
        name = self.open_check(kind.name, name)
        self.note_inputs(kind.name, name, fn)
        self.observe(kind.name, name, now)
        if stored := self.stored(kind.name, name):
            context = Context(name, self.threshold, (stored.torch, self.versions.torch))
            for finding in kind.compare(stored.record, now, context):
                self.add(finding)
        elif self.recording:
            self.record(kind.name, name, kind.storable(now))
        else:
            self.note_missing(kind.name, name)

    def open_check(self, kind: str, name: str | None) -> str:
        """The name of a new check, which by default is its number in the test."""
        names = self._names[kind]
        name = str(len(names) + 1) if name is None else str(name)
        if name in names:
            raise ValueError(f"this test already has a {kind} check named {name!r}")
        names.append(name)
        return name

    def note_inputs(self, kind: str, name: str, fn: object, args: Sequence[object] = ()) -> None:
        """A check's history in asv goes on while these stay as they are."""
        given = fn.args if isinstance(fn, functools.partial) else ()
        given = fn.arguments if isinstance(fn, Run) and not args else (*given, *args)
        layouts = (
            f"{dtype_name(each.dtype)} {list(each.shape)} {list(each.stride())}"
            for each in eager.tensors(given)
            if each.layout == torch.strided and not each.is_nested
        )
        self._result.inputs[f"{kind} {name}"] = "; ".join(layouts)

    def stored(self, kind: str, name: str) -> Stored | None:
        """The baseline to compare with. There is none when all are being recorded."""
        __tracebackhide__ = True
        stored = self._find(kind, name)
        if stored is None or self._options.update:
            return None
        self._result.stored.of(kind)[name] = stored.record
        return stored

    def has(self, kind: str, name: str) -> bool:
        return self._find(kind, name) is not None

    def _find(self, kind: str, name: str) -> Stored | None:
        __tracebackhide__ = True
        place, series = self._result.place, self.versions.series
        try:
            found = (store.find(place, series, kind, name) for store in self._stores)
            return next(filter(None, found), None)
        except BaselineError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    @property
    def recording(self) -> bool:
        return self._options.update or self._options.update_new

    def observe(self, kind: str, name: str, now: Any, against: Any = None) -> None:
        """For the report. `against` narrows what is stored to what `now` was held to."""
        self._result.observed.of(kind)[name] = now
        if against is not None:
            self._result.stored.of(kind)[name] = against

    def record(self, kind: str, name: str, record: Any, remark: str | None = None) -> None:
        self._result.recorded.of(kind)[name] = record
        self._result.observed.of(kind).setdefault(name, record)
        self.note(kind, name, "recorded", remark=remark)

    @property
    def has_padding_change(self) -> bool:
        return any(finding.status == "changed" for finding in self._result.findings)

    def keep_samples(self, name: str, measured: Measurement) -> None:
        samples = Samples(name, measured.method, measured.samples_us, measured.peak_bytes)
        self._result.samples.append(samples)

    def note(
        self, kind: str, name: str, status: Status, message: str = "", remark: str | None = None
    ) -> None:
        self.add(Finding(kind, name, status, message, remark))

    def add(self, finding: Finding) -> None:
        self._result.findings.append(finding)
        if finding.status == "inconclusive" and finding.kind != "comparison":
            deferred.skip(self._item, "its latency is inconclusive")

    def note_missing(self, kind: str, name: str, detail: str = "") -> None:
        where = f"{self._result.place.folder} in {self._options.baselines}{detail}"
        known = {folder for store in self._stores for folder in store.folders()}
        if known and self._result.place.folder not in known:
            where += f"; there are baselines only for {', '.join(sorted(known))}"
        self.note(kind, name, "missing", f"no {kind} baseline for check {name} on {where}")
        if self._options.missing == "skip":
            deferred.skip(self._item, "no baseline: record it with --padmm-update-new")

    def _faults(self) -> list[str]:
        findings = self._result.findings
        statuses = {finding.status for finding in findings}
        if any(finding.is_regression for finding in findings):
            # Every finding is shown, since one that passed may say what the change costs.
            command = node_ids.update_command(self._item, "--padmm-update")
            return [*(each.message for each in findings if each.message), f"accept with: {command}"]
        if "missing" in statuses and self._options.missing == "fail":
            command = node_ids.update_command(self._item, "--padmm-update-new")
            missing = (each.message for each in findings if each.status == "missing")
            return [*missing, f"record with: {command}"]
        return []
