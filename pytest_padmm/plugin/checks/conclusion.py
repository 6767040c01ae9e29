"""Turn a test's findings into its failure, and find the checks that it no longer makes."""

import pytest

from ...compile.targets import Target
from ...gate.compare.kinds import BY_TOPIC
from ...gate.schema.results import Finding
from ...report import causes
from ..config import node_ids, options
from . import deferred
from .baselines import BaselineChecks

_ADVICE = 'change that, or keep the test to a real GPU with @pytest.mark.padmm(targets=["cuda"])'


def start_checks(request: pytest.FixtureRequest, target: Target) -> BaselineChecks:
    """Return the test's baseline checks, whose regressions will fail it."""
    checks = BaselineChecks(request, target)
    conclusion = _Conclusion(request.node, checks)
    deferred.progress(request.node).baseline_failures = conclusion.new_failures
    return checks


class _Conclusion:
    def __init__(self, item: pytest.Item, checks: BaselineChecks) -> None:
        self._item, self._checks, self._progress = item, checks, deferred.progress(item)
        self._result, self._base = checks.result, checks.base
        self._is_strict = item.config.stash[options.KEY].missing == "fail"
        self._reported = 0  # how many findings have been handled
        self._looked_for_lost = False

    def new_failures(self, last: bool) -> list[str]:
        """Return the failure messages for the findings since the previous call."""
        __tracebackhide__ = True
        state = self._progress
        failures, lost_verdicts = [], []
        if not state.broken:
            self._discard_misnumbered_checks()
            if last and not self._looked_for_lost:
                self._looked_for_lost = True
                if self._is_strict and (failure := self._simulation_failure()):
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
        # With a regression every finding is shown, since one that passed may say what it costs.
        if not (regressed := any(finding.is_regression for finding in findings)):
            stored = (each for each in findings if self._is_strict and not each.against_base)
            findings = [each for each in stored if each.status in ("missing", "lost")]
        text = causes.text(findings, self._item.config.invocation_params.dir)
        lines = [text] if text else []
        if self._is_strict:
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
        if not (reason and self._checks.target.simulated_gpu):
            return None
        if self._progress.step_not_simulated:
            return f"the step could not be simulated, so it is not gated: {reason}\n{_ADVICE}"
        fixtures = getattr(self._item, "fixturenames", ())
        for kind in ("padding", "cost"):
            if f"{kind}_baseline" in fixtures and not self._checks.names[kind]:
                return f"the test ended before its {kind} check: {reason}\n{_ADVICE}"
        return None

    def _lost_checks(self) -> list[tuple[str, str]]:
        """Return the kind and name of each stored check that the test has not made."""
        __tracebackhide__ = True
        return [
            (kind, name)
            for kind, name in self._checks.expected.checks
            if name not in self._checks.names[kind]
        ]

    def _note_lost_checks(self) -> list[str]:
        """Add a finding for each lost check. Return what the target can no longer tell."""
        __tracebackhide__ = True
        state, lost = self._progress, self._lost_checks()
        if self._base and not state.skipped:
            made = [(kind, name) for kind, names in self._checks.names.items() for name in names]
            self._checks.add(self._base.lost(made, state.target_skip))
        if state.skipped or self._checks.updating:
            return []
        reason = state.target_skip
        why = f"was not made: {reason}" if reason else "is stored, but no longer made"
        for kind, name in lost:
            self._result.stored.of(kind)[name] = self._checks.expected.of(kind)[name]
            self._checks.note(kind, name, "lost", f"{kind} check {name} {why}")
        if lost and not reason:
            state.skips.append("a stored check is no longer made: drop it with --padmm-update")
        if (lost and reason) or not self._checks.expected.conclusive:
            return []
        unknowns = dict.fromkeys(state.cannot_tell)
        return [f"it had a verdict when it was recorded, and now {each}" for each in unknowns]

    def _discard_misnumbered_checks(self) -> None:
        """Discard the unnamed checks whose numbers a skipped subtest may have shifted."""
        __tracebackhide__ = True
        result = self._result
        late, self._checks.numbered_late = self._checks.numbered_late, []
        at_base = self._base.test.observed.checks if self._base else []
        incomplete_kinds = {kind for kind, _ in self._lost_checks()}
        incomplete_kinds |= {kind for kind, name in at_base if name not in self._checks.names[kind]}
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
            self._checks.note(kind, name, "inconclusive", f"{kind} check {name} {why}")
