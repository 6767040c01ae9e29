"""One test's checks: find each one's baseline, keep its findings, and account for them all."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pytest
import torch

from ..._torch import eager
from ...compile.targets import Target
from ...errors import BaselineError
from ...files import printable
from ...gate.compare.kind import CheckKind, Context, R
from ...gate.compare.kinds import BY_TOPIC
from ...gate.schema.baselines import Entry, Place
from ...gate.schema.results import Finding, Samples, Status, TestResult
from ...gate.store import Store, Stored
from ...report import causes
from ...report.findings.kinds import FINDINGS
from ...rules.operands import dtype_name
from ...run.run import Run
from ...timing.samples import Measurement
from ..config import marker, node_ids, options, shipped
from . import deferred, environment
from .replays import Replays
from .stash import RESULT, STORES

T = TypeVar("T")
_ADVICE = 'change that, or keep the test to a real GPU with @pytest.mark.padmm(targets=["cuda"])'


class BaselineChecks:
    def __init__(self, request: pytest.FixtureRequest, target: Target) -> None:
        self._item, config = request.node, request.config
        self._options = config.stash[options.KEY]
        self._progress = deferred.progress(self._item)
        self.threshold = marker.threshold(self._item)
        module = node_ids.module_name(config, self._item.path)
        place = Place(environment.folder(target), module, node_ids.test_name(self._item))
        self.versions = environment.versions(target.name == "cuda")
        self._result = self._item.stash[RESULT] = TestResult(place, self.versions, [], Entry())
        self._result.root = node_ids.root_from_baselines(config)
        self._result.replaced = Entry() if self.recording else None
        self._names: dict[str, list[str]] = collections.defaultdict(list)
        self._numbered_late: list[tuple[str, str]] = []  # after a subtest that ended early
        self._settled = 0  # how many findings have been turned into faults
        self._accounted = False
        self._is_simulated = target.simulated_gpu is not None

        own, packaged = config.stash[STORES]
        added = self._item.path.resolve() in shipped.suite_files(self._options.suites)
        self._stores: list[Store] = [own, packaged] if added else [own]
        self._progress.baselines = self._faults
        self.replays = Replays(self.threshold, self.add)
        request.addfinalizer(self.replays.close)

    def check(self, kind: CheckKind[R], name: str | None, now: R, fn: object = None) -> None:
        """Record `now`, or compare it with its baseline. `fn` is the function that it is of."""
        __tracebackhide__ = True
        name = self.open_check(kind.name, name)
        self.note_inputs(kind.name, name, fn)
        self.settle(kind, name, now)

    def settle(self, kind: CheckKind[R], name: str, now: R) -> None:
        """The same, for a check that is open."""
        __tracebackhide__ = True
        self.observe(kind.name, name, now)
        if stored := self.stored(kind.name, name):
            context = Context(name, self.threshold, (stored.torch, self.versions.torch))
            for finding in FINDINGS[kind.name](stored.record, now, context):
                self.add(finding)
        elif self.recording:
            self.record(kind.name, name, kind.storable(now))
        else:
            self.note_missing(kind.name, name)

    def open_check(self, kind: str, name: str | None) -> str:
        """The name of a new check, which by default is its number in the test."""
        names, state = self._names[kind], self._progress
        chosen = str(len(names) + 1) if name is None else printable(str(name))
        if chosen in names:
            raise ValueError(f"this test already has a {kind} check named {chosen!r}")
        if name is None and (state.skipped or state.untold or state.broken):
            self._numbered_late.append((kind, chosen))
        names.append(chosen)
        return chosen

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
        place, series = self._result.place, self.versions.series
        found = self._ask(lambda store: store.find(place, series, kind, name))
        if (stored := next(filter(None, found), None)) is None:
            return None
        if self._options.update and self._result.replaced is not None:
            self._result.replaced.of(kind)[name] = stored.record
            return None
        self._result.stored.of(kind)[name] = stored.record
        return stored

    @functools.cached_property
    def expected(self) -> Entry:
        """The checks that the test made when it was recorded."""
        __tracebackhide__ = True
        place, series = self._result.place, self.versions.series
        own, *others = self._ask(lambda store: list(store.entries(place, series)))
        self._result.inherited = any(others) or any(each.series != series for _, each in own)
        entry, *packaged = self._ask(lambda store: store.expected(place, series))
        if packaged and (not own or entry.partial):
            return packaged[0].merged(entry) if own else packaged[0]
        return entry

    def _ask(self, question: Callable[[Store], T]) -> list[T]:
        __tracebackhide__ = True
        try:
            return list(map(question, self._stores))
        except BaselineError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    @property
    def updating(self) -> bool:
        return self._options.update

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
            deferred.no_verdict(self._item, f"its {finding.kind} is inconclusive")

    def note_missing(self, kind: str, name: str, detail: str = "") -> None:
        where = f"{self._result.place.folder} in {self._options.baselines}{detail}"
        known = {folder for store in self._stores for folder in store.folders()}
        if known and self._result.place.folder not in known:
            where += f"; there are baselines only for {', '.join(sorted(known))}"
        self.note(kind, name, "missing", f"no {kind} baseline for check {name} on {where}")
        if self._options.missing == "skip":
            self._progress.skips.append("no baseline: record it with --padmm-update-new")

    def _faults(self, last: bool) -> list[str]:
        """What the findings since the last call amount to."""
        __tracebackhide__ = True
        state, untold = self._progress, []
        if last and self._options.missing == "fail" and (fault := self._cut_short()):
            self._accounted = True
            return [fault, *self._faults(last)]
        if not state.broken:
            self._doubt_late_numbers()
            if last and not self._accounted:
                self._accounted, untold = True, self._account()
        self._result.conclusive = not state.cannot_tell
        findings = self._result.findings[self._settled :]
        self._settled += len(findings)

        strict = self._options.missing == "fail"
        absent = [each for each in findings if strict and each.status in ("missing", "lost")]
        if any(finding.is_regression for finding in findings):
            # Every finding is shown, since one that passed may say what the change costs.
            absent = findings
        text = causes.text(absent, self._item.config.invocation_params.dir)
        lines = [*filter(None, [text]), *(untold if strict else ())]
        if not lines:
            return []
        if state.untold and not any(finding.is_regression for finding in findings):
            return [*lines, "mend that, or skip the test: an update keeps what it could not check"]
        if not untold and all(each.status == "missing" for each in absent):
            lines.append(
                f"record with: {node_ids.update_command(self._item, '--padmm-update-new')}"
            )
        else:
            lines.append(f"accept with: {node_ids.update_command(self._item, '--padmm-update')}")
        return list(map(deferred.BaselineMismatch, lines))

    def _cut_short(self) -> str | None:
        """Say why a simulated GPU ended the test before its first check, if it did."""
        state = self._progress
        if self._accounted or state.broken or not (state.untold and self._is_simulated):
            return None
        fixtures = getattr(self._item, "fixturenames", ())
        unmade = [
            kind
            for kind in ("padding", "cost")
            if f"{kind}_baseline" in fixtures and not self._names[kind]
        ]
        if state.unsimulated:
            return f"the step could not be simulated, so it is not gated: {state.untold}\n{_ADVICE}"
        if unmade:
            return f"the test ended before its {unmade[0]} check: {state.untold}\n{_ADVICE}"
        return None

    @property
    def _unmade(self) -> list[tuple[str, str]]:
        __tracebackhide__ = True
        return [
            (kind, name) for kind, name in self.expected.checks if name not in self._names[kind]
        ]

    def _account(self) -> list[str]:
        """Note each stored check that was not made. Returns what the target newly cannot tell."""
        __tracebackhide__ = True
        state, unmade = self._progress, self._unmade
        if state.skipped or self.updating:
            return []
        why = f"was not made: {state.untold}" if state.untold else "is stored, but no longer made"
        for kind, name in unmade:
            self._result.stored.of(kind)[name] = self.expected.of(kind)[name]
            self.note(kind, name, "lost", f"{kind} check {name} {why}")
        if unmade and not state.untold:
            state.skips.append("a stored check is no longer made: drop it with --padmm-update")
        if (state.untold and unmade) or not self.expected.conclusive:
            return []
        reasons = dict.fromkeys(state.cannot_tell)
        return [f"it had a verdict when it was recorded, and now {reason}" for reason in reasons]

    def _doubt_late_numbers(self) -> None:
        """A subtest that was skipped before its check has moved the numbers of later ones."""
        __tracebackhide__ = True
        result, late, self._numbered_late = self._result, self._numbered_late, []
        short = {kind for kind, _ in self._unmade}
        for kind, name in (check for check in late if check[0] in short):
            result.findings[self._settled :] = [
                each
                for each in result.findings[self._settled :]
                if each.name != name or each.kind not in BY_TOPIC[kind].topics
            ]
            for entry in (result.recorded, result.observed, result.stored):
                entry.of(kind).pop(name, None)
            why = "follows a skipped subtest, so its number may be another's: give it a name="
            self.note(kind, name, "inconclusive", f"{kind} check {name} {why}")
