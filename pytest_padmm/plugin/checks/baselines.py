"""Name each of a test's checks, compare it with its references, and keep the findings."""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import pytest
import torch
from msgspec.structs import replace

from ..._torch import eager
from ...compile.targets import Target
from ...errors import BaselineError
from ...files import printable
from ...gate.compare import decisions
from ...gate.compare.kind import CheckKind, Context, R
from ...gate.schema.baselines import Entry, Place
from ...gate.schema.results import Finding, Samples, Status, TestResult
from ...gate.store import Reference, Store
from ...report import builds, causes
from ...report.findings.kinds import FINDINGS
from ...rules.operands import dtype_name
from ...run.run import Run
from ...timing.samples import Measurement
from ..config import marker, node_ids, options, shipped
from . import deferred, environment
from .against_base import AgainstBase
from .base import BASE
from .replays import Replays
from .stash import RESULT, STORES

T = TypeVar("T")


class BaselineChecks:
    """The baseline checks of one test, shared by its fixtures."""

    def __init__(self, request: pytest.FixtureRequest, target: Target) -> None:
        self._item, config = request.node, request.config
        self._options = config.stash[options.KEY]
        self.target = target
        self.updating = self._options.update
        self.recording = self._options.update or self._options.update_new
        self._threshold = marker.threshold(self._item)
        self._versions = environment.versions(target.name == "cuda")
        module = node_ids.module_name(config, self._item.path)
        self._place = Place(environment.folder(target), module, node_ids.test_name(self._item))
        self.result = self._item.stash[RESULT] = TestResult(
            self._place,
            self._versions,
            findings=[],
            recorded=Entry(),
            replaced=Entry() if self.recording else None,
            root=node_ids.root_from_baselines(config),
            threshold=self._threshold,
        )
        base = config.stash.get(BASE, None)
        self.base = AgainstBase(base, self._item, self.result) if base else None
        self.names: dict[str, list[str]] = collections.defaultdict(list)  # of checks, by kind
        self.numbered_late: list[tuple[str, str]] = []  # after a subtest that ended early

        own, packaged = config.stash[STORES]
        is_shipped = self._item.path.resolve() in shipped.suite_files(self._options.suites)
        self._stores = [own, packaged] if is_shipped else [own]
        self._progress = deferred.progress(self._item)
        self.replays = Replays(self._threshold)
        request.addfinalizer(self.replays.close)

    def check(self, kind: CheckKind[R], name: str | None, now: R, fn: object = None) -> None:
        """Record `now`, or compare it with its baseline. `fn` is the function that was checked."""
        __tracebackhide__ = True
        name = self.open_check(kind.name, name)
        self.note_inputs(kind.name, name, fn)
        self.finish_check(kind, name, now)

    def open_check(self, kind: str, name: str | None) -> str:
        """Start a check and return its name, which by default is its number in the test."""
        names = self.names[kind]
        chosen = str(len(names) + 1) if name is None else printable(str(name))
        if chosen in names:
            raise ValueError(f"this test already has a {kind} check named {chosen!r}")
        if name is None and self._progress.ended_early:
            self.numbered_late.append((kind, chosen))
        names.append(chosen)
        return chosen

    def finish_check(self, kind: CheckKind[R], name: str, now: R) -> None:
        """Record or compare the result of a check that `open_check` has named."""
        __tracebackhide__ = True
        self.observe(kind.name, name, now)
        references = self.references(kind.name, name)
        for each in references:
            context = Context(name, self._threshold, (each.versions.torch, self._versions.torch))
            self.add(FINDINGS[kind.name](each.record, now, context), each)
        if self.should_record(references):
            self.record(kind.name, name, kind.storable(now))
        elif not references:
            self.note_missing(kind.name, name)

    def should_record(self, references: Sequence[Reference]) -> bool:
        return self.recording and all(each.is_base for each in references)

    def is_made_at_base(self, kind: str, name: str) -> bool:
        return self.base is not None and name in self.base.test.observed.of(kind)

    def note_inputs(self, kind: str, name: str, fn: object, args: Sequence[object] = ()) -> None:
        """Note the layouts of the inputs. If they change, asv starts a new history."""
        given = fn.args if isinstance(fn, functools.partial) else ()
        given = fn.arguments if isinstance(fn, Run) and not args else (*given, *args)
        layouts = (
            f"{dtype_name(each.dtype)} {list(each.shape)} {list(each.stride())}"
            for each in eager.tensors(given)
            if each.layout == torch.strided and not each.is_nested
        )
        self.result.inputs[f"{kind} {name}"] = "; ".join(layouts)

    def references(self, kind: str, name: str) -> list[Reference]:
        """Return the stored baseline, unless an update replaces it, and then the base's result."""
        __tracebackhide__ = True
        series, found = self._versions.series, []
        stored = self._read_stores(lambda store: store.find(self._place, series, kind, name))
        if baseline := next(filter(None, stored), None):
            if self.updating and self.result.replaced is not None:
                self.result.replaced.of(kind)[name] = baseline.record
            else:
                self.result.stored.of(kind)[name] = baseline.record
                if difference := builds.difference(baseline.versions, self._versions):
                    self.result.other_build = difference
                found.append(baseline)
        if self.base and self.is_made_at_base(kind, name):
            record = self.result.base.of(kind)[name] = self.base.test.observed.of(kind)[name]
            found.append(Reference(record, self._versions, is_base=True))
        return found

    @functools.cached_property
    def expected(self) -> Entry:
        """The checks that the test made when it was recorded."""
        __tracebackhide__ = True
        place, series = self._place, self._versions.series
        own, *others = self._read_stores(lambda store: list(store.entries(place, series)))
        self.result.inherited = any(others) or any(each.series != series for _, each in own)
        entry, *packaged = self._read_stores(lambda store: store.expected(place, series))
        if packaged and (not own or entry.partial):
            return packaged[0].merged(entry) if own else packaged[0]
        return entry

    def _read_stores(self, read: Callable[[Store], T]) -> list[T]:
        __tracebackhide__ = True
        try:
            return list(map(read, self._stores))
        except BaselineError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    def observe(self, kind: str, name: str, now: Any) -> None:
        """Keep `now` for the report."""
        self.result.observed.of(kind)[name] = now

    def record(self, kind: str, name: str, record: Any, remark: str | None = None) -> None:
        self.result.recorded.of(kind)[name] = record
        self.result.observed.of(kind).setdefault(name, record)
        self.note(kind, name, "recorded", remark=remark)

    @property
    def has_padding_change(self) -> bool:
        return any(finding.status == "changed" for finding in self.result.findings)

    @property
    def has_flip_since_base(self) -> bool:
        return decisions.has_flip(self.result.base, self.result.observed)

    def entry(self, reference: Reference) -> Entry:
        """Return all the checks of the run that a reference comes from."""
        return self.base.test.observed if self.base and reference.is_base else self.expected

    def keep_samples(self, name: str, measured: Measurement) -> None:
        samples = Samples(name, measured.method, measured.samples_us, measured.peak_bytes)
        self.result.samples.append(samples)

    def note(
        self, kind: str, name: str, status: Status, message: str = "", remark: str | None = None
    ) -> None:
        self.add([Finding(kind, name, status, message, remark)])

    def add(self, findings: Iterable[Finding], reference: Reference | None = None) -> None:
        """Keep findings. `reference` is what they come from a comparison with."""
        for finding in findings:
            if reference and reference.is_base:
                message = causes.about_base(finding.message)
                finding = replace(finding, message=message, against_base=True)
            self.result.findings.append(finding)
            if finding.status == "inconclusive" and finding.kind != "comparison":
                self._progress.no_verdict.append(f"its {finding.kind} is inconclusive")

    def note_missing(self, kind: str, name: str, detail: str = "") -> None:
        if self.base:  # it passes as new
            return
        if self._options.missing_is_new:
            self.note(kind, name, "new")
            return
        where = f"{self._place.folder} in {self._options.baselines}{detail}"
        known = {folder for store in self._stores for folder in store.folders()}
        if known and self._place.folder not in known:
            where += f"; there are baselines only for {', '.join(sorted(known))}"
        self.note(kind, name, "missing", f"no {kind} baseline for check {name} on {where}")
        if self._options.missing == "skip":
            self._progress.skips.append("no baseline: record it with --padmm-update-new")
