"""Look up each check's baseline, keep its findings, and report stored checks that were not made."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import pytest
import torch
from msgspec.structs import replace

from ..._torch import eager
from ...compile.targets import Target
from ...errors import BaselineError
from ...files import printable
from ...gate.compare import decisions
from ...gate.compare.kind import CheckKind, Context, R
from ...gate.compare.kinds import BY_TOPIC
from ...gate.schema.baselines import Entry, Place, Versions
from ...gate.schema.results import Finding, Samples, Status, TestResult
from ...gate.store import Store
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
_ADVICE = 'change that, or keep the test to a real GPU with @pytest.mark.padmm(targets=["cuda"])'


class Reference(NamedTuple):
    """A record to judge a check against: its stored baseline, or its result at the merge base."""

    record: Any
    versions: Versions
    is_base: bool = False


class BaselineChecks:
    """The baseline checks of one test, shared by its fixtures."""

    def __init__(self, request: pytest.FixtureRequest, target: Target) -> None:
        self._item, config = request.node, request.config
        self._options = config.stash[options.KEY]
        self._target = target
        self.updating = self._options.update
        self.recording = self._options.update or self._options.update_new
        self._threshold = marker.threshold(self._item)
        self._versions = environment.versions(target.name == "cuda")
        module = node_ids.module_name(config, self._item.path)
        self._place = Place(environment.folder(target), module, node_ids.test_name(self._item))
        self._result = self._item.stash[RESULT] = TestResult(
            self._place,
            self._versions,
            findings=[],
            recorded=Entry(),
            replaced=Entry() if self.recording else None,
            root=node_ids.root_from_baselines(config),
            threshold=self._threshold,
        )
        base = config.stash.get(BASE, None)
        self._base = AgainstBase(base, self._item, self._result) if base else None
        self._names: dict[str, list[str]] = collections.defaultdict(list)  # of checks, by kind
        self._numbered_late: list[tuple[str, str]] = []  # after a subtest that ended early
        self._reported = 0  # how many findings `_failures` has handled
        self._looked_for_lost = False

        own, packaged = config.stash[STORES]
        is_shipped = self._item.path.resolve() in shipped.suite_files(self._options.suites)
        self._stores = [own, packaged] if is_shipped else [own]
        self._progress = deferred.progress(self._item)
        self._progress.baseline_failures = self._failures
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
        names = self._names[kind]
        chosen = str(len(names) + 1) if name is None else printable(str(name))
        if chosen in names:
            raise ValueError(f"this test already has a {kind} check named {chosen!r}")
        if name is None and self._progress.ended_early:
            self._numbered_late.append((kind, chosen))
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
        return self._base is not None and name in self._base.test.observed.of(kind)

    def note_inputs(self, kind: str, name: str, fn: object, args: Sequence[object] = ()) -> None:
        """Note the layouts of the inputs. If they change, asv starts a new history."""
        given = fn.args if isinstance(fn, functools.partial) else ()
        given = fn.arguments if isinstance(fn, Run) and not args else (*given, *args)
        layouts = (
            f"{dtype_name(each.dtype)} {list(each.shape)} {list(each.stride())}"
            for each in eager.tensors(given)
            if each.layout == torch.strided and not each.is_nested
        )
        self._result.inputs[f"{kind} {name}"] = "; ".join(layouts)

    def references(self, kind: str, name: str) -> list[Reference]:
        """Return the stored baseline, unless an update replaces it, and then the base's result."""
        __tracebackhide__ = True
        series, found = self._versions.series, []
        entries = self._read_stores(lambda store: list(store.entries(self._place, series)))
        stored = (
            Reference(entry.of(kind)[name], versions)
            for entry, versions in itertools.chain(*entries)
            if name in entry.of(kind)
        )
        if baseline := next(stored, None):
            if self.updating and self._result.replaced is not None:
                self._result.replaced.of(kind)[name] = baseline.record
            else:
                self._result.stored.of(kind)[name] = baseline.record
                if difference := builds.difference(baseline.versions, self._versions):
                    self._result.other_build = difference
                found.append(baseline)
        if self._base and self.is_made_at_base(kind, name):
            record = self._result.base.of(kind)[name] = self._base.test.observed.of(kind)[name]
            found.append(Reference(record, self._versions, is_base=True))
        return found

    @functools.cached_property
    def expected(self) -> Entry:
        """The checks that the test made when it was recorded."""
        __tracebackhide__ = True
        place, series = self._place, self._versions.series
        own, *others = self._read_stores(lambda store: list(store.entries(place, series)))
        self._result.inherited = any(others) or any(each.series != series for _, each in own)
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
        self._result.observed.of(kind)[name] = now

    def record(self, kind: str, name: str, record: Any, remark: str | None = None) -> None:
        self._result.recorded.of(kind)[name] = record
        self._result.observed.of(kind).setdefault(name, record)
        self.note(kind, name, "recorded", remark=remark)

    @property
    def has_padding_change(self) -> bool:
        return any(finding.status == "changed" for finding in self._result.findings)

    @property
    def has_flip_since_base(self) -> bool:
        return decisions.has_flip(self._result.base, self._result.observed)

    def entry(self, reference: Reference) -> Entry:
        """Return all the checks of the run that a reference comes from."""
        return self._base.test.observed if self._base and reference.is_base else self.expected

    def keep_samples(self, name: str, measured: Measurement) -> None:
        samples = Samples(name, measured.method, measured.samples_us, measured.peak_bytes)
        self._result.samples.append(samples)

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
            self._result.findings.append(finding)
            if finding.status == "inconclusive" and finding.kind != "comparison":
                self._progress.no_verdict.append(f"its {finding.kind} is inconclusive")

    def note_missing(self, kind: str, name: str, detail: str = "") -> None:
        if self._base:  # it passes as new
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

    def _failures(self, last: bool) -> list[str]:
        """Return the failure messages for the findings since the previous call."""
        __tracebackhide__ = True
        state, strict = self._progress, self._options.missing == "fail"
        failures, lost_verdicts = [], []
        if not state.broken:
            self._discard_misnumbered_checks()
            if last and not self._looked_for_lost:
                self._looked_for_lost = True
                if strict and (failure := self._simulation_failure()):
                    failures.append(failure)
                else:
                    lost_verdicts = self._note_lost_checks()
        self._result.conclusive = not state.cannot_tell
        findings = self._result.findings[self._reported :]
        if self._base:
            findings = list(map(self._base.with_acceptance, [*findings, *self._base.unmatched()]))
            self._result.findings[self._reported :] = findings
        self._reported += len(findings)
        return [*failures, *map(deferred.BaselineMismatch, self._describe(findings, lost_verdicts))]

    def _describe(self, findings: list[Finding], lost_verdicts: list[str]) -> list[str]:
        """Return the text of the findings that fail the test, ending with what to do next."""
        strict = self._options.missing == "fail"
        # With a regression every finding is shown, since one that passed may say what it costs.
        if not (regressed := any(finding.is_regression for finding in findings)):
            stored = (each for each in findings if strict and not each.against_base)
            findings = [each for each in stored if each.status in ("missing", "lost")]
        text = causes.text(findings, self._item.config.invocation_params.dir)
        lines = [text] if text else []
        if strict:
            lines += lost_verdicts
        if not lines:
            return []
        self._result.advice = self._advice(findings, lost_verdicts, regressed)
        return [*lines, *self._result.advice]

    def _advice(
        self, findings: list[Finding], lost_verdicts: list[str], regressed: bool
    ) -> list[str]:
        failing = [each for each in findings if each.is_regression or each.status == "lost"]
        if self._base and regressed and all(each.against_base for each in failing):
            return self._base.advice([each for each in failing if each.is_regression])
        if self._progress.target_skip and not regressed:
            advice = "fix that, or skip the test: an update keeps what it could not check"
        elif not lost_verdicts and all(each.status == "missing" for each in findings):
            advice = f"record with: {node_ids.update_command(self._item, '--padmm-update-new')}"
        else:
            advice = f"accept with: {node_ids.update_command(self._item, '--padmm-update')}"
        if self._base and regressed:
            return ["this differs from the stored baseline, which no trailer excuses", advice]
        return [advice]

    def _simulation_failure(self) -> str | None:
        """Say why a simulated GPU ended the test before its first check, if it did."""
        reason = self._progress.target_skip
        if not (reason and self._target.simulated_gpu):
            return None
        if self._progress.step_not_simulated:
            return f"the step could not be simulated, so it is not gated: {reason}\n{_ADVICE}"
        fixtures = getattr(self._item, "fixturenames", ())
        for kind in ("padding", "cost"):
            if f"{kind}_baseline" in fixtures and not self._names[kind]:
                return f"the test ended before its {kind} check: {reason}\n{_ADVICE}"
        return None

    def _lost_checks(self) -> list[tuple[str, str]]:
        """Return the kind and name of each stored check that the test has not made."""
        __tracebackhide__ = True
        return [
            (kind, name) for kind, name in self.expected.checks if name not in self._names[kind]
        ]

    def _note_lost_checks(self) -> list[str]:
        """Add a finding for each lost check. Return what the target can no longer tell."""
        __tracebackhide__ = True
        state, lost = self._progress, self._lost_checks()
        if self._base and not state.skipped:
            made = [(kind, name) for kind, names in self._names.items() for name in names]
            self.add(self._base.lost(made, state.target_skip))
        if state.skipped or self.updating:
            return []
        reason = state.target_skip
        why = f"was not made: {reason}" if reason else "is stored, but no longer made"
        for kind, name in lost:
            self._result.stored.of(kind)[name] = self.expected.of(kind)[name]
            self.note(kind, name, "lost", f"{kind} check {name} {why}")
        if lost and not reason:
            state.skips.append("a stored check is no longer made: drop it with --padmm-update")
        if (lost and reason) or not self.expected.conclusive:
            return []
        unknowns = dict.fromkeys(state.cannot_tell)
        return [f"it had a verdict when it was recorded, and now {each}" for each in unknowns]

    def _discard_misnumbered_checks(self) -> None:
        """Discard the unnamed checks whose numbers a skipped subtest may have shifted."""
        __tracebackhide__ = True
        result, late, self._numbered_late = self._result, self._numbered_late, []
        at_base = self._base.test.observed.checks if self._base else []
        incomplete_kinds = {kind for kind, _ in self._lost_checks()}
        incomplete_kinds |= {kind for kind, name in at_base if name not in self._names[kind]}
        for kind, name in late:
            if kind not in incomplete_kinds:
                continue
            result.findings[self._reported :] = [
                each
                for each in result.findings[self._reported :]
                if each.name != name or each.kind not in BY_TOPIC[kind].topics
            ]
            for entry in (result.recorded, result.observed, result.stored, result.base):
                entry.of(kind).pop(name, None)
            why = "follows a skipped subtest, so its number may be another's: give it a name="
            self.note(kind, name, "inconclusive", f"{kind} check {name} {why}")
