"""Mark which of a test's checks are new since the merge base, lost, or accepted."""

import textwrap
from collections.abc import Collection, Iterator

import pytest
from msgspec.structs import replace

from ...credentials import without_credentials
from ...gate.compare.kind import Context
from ...gate.compare.kinds import BY_TOPIC, finding_check
from ...gate.schema.base import BaseTest
from ...gate.schema.results import Accepted, Finding, TestResult
from ...report.findings.kinds import FINDINGS
from ..config import node_ids, options
from .base import Base
from .stash import STORES

_NOT_DECLARED = "it was not run, since this test does not name its baseline fixture as an argument"


class AgainstBase:
    def __init__(self, base: Base, item: pytest.Item, result: TestResult) -> None:
        self._base, self._item, self._result = base, item, result
        self._options = item.config.stash[options.KEY]

    @property
    def test(self) -> BaseTest:
        return self._base.test(node_ids.key(self._item))

    def unmatched(self) -> Iterator[Finding]:
        """Yield a finding for each check so far that had nothing at the base to be judged by."""
        result, failure = self._result, self.test.failure
        if not (self._options.watch or "_padmm_checks" in getattr(self._item, "fixturenames", ())):
            failure = _NOT_DECLARED
        judged = {(each.kind, each.name) for each in result.findings if each.against_base}
        for kind, name in result.observed.checks:
            if (kind, name) in judged:
                continue
            if failure:
                why = textwrap.indent(without_credentials(failure), "  ")
                text = f"the base, {self._base.commit[:7]}, cannot run this test:\n{why}"
                yield Finding(kind, name, "no base", text, against_base=True)
            elif empty := self._if_empty(kind, name):
                yield replace(empty, against_base=True)
            else:
                remark = self.test.skip and f"new, since the base skips it: {self.test.skip}"
                yield Finding(kind, name, "new", remark=remark, against_base=True)

    def lost(self, made: Collection[tuple[str, str]], reason: str | None) -> Iterator[Finding]:
        """Yield a finding for each check that only the base made."""
        why = f"was not made: {reason}" if reason else "is made at the base, but no longer here"
        for kind, name in self.test.observed.checks:
            if (kind, name) not in made:
                self._result.base.of(kind)[name] = self.test.observed.of(kind)[name]
                yield Finding(kind, name, "lost", f"{kind} check {name} {why}", against_base=True)

    def with_acceptance(self, finding: Finding) -> Finding:
        """Mark a change against the base as accepted, if the branch accepts it."""
        if not (finding.against_base and finding.is_regression):
            return finding
        if finding.status != "no base" and (commit := self._update_of(finding)) is not None:
            return replace(finding, accepted=Accepted("baseline", commit))
        if commit := self._base.trailer_for(self._item.nodeid, node_ids.key(self._item)):
            return replace(finding, accepted=Accepted("trailer", commit))
        return finding

    def advice(self, failing: list[Finding]) -> list[str]:
        """Say how to accept changes that fail only against the base."""
        trailer = f"accept with a commit trailer: Padmm-Accept: {node_ids.key(self._item)}"
        compared = f"compared with the base, {self._base.commit[:7]}"
        if any(each.status == "no base" for each in failing):
            return [trailer]
        stored = self._result.stored.checks
        if any(finding_check(each) in stored for each in failing):
            return [
                compared,
                "an update cannot accept this, since the stored baseline already matches",
                trailer,
            ]
        if any(each.status == "lost" for each in failing):
            return [compared, trailer]
        update = node_ids.update_command(self._item, "--padmm-update")
        return [compared, trailer, f"or store a baseline with: {update}"]

    def _update_of(self, finding: Finding) -> str | None:
        """Return the commit that made the check's baseline agree with the branch, if any did."""
        result, check = self._result, finding_check(finding)
        if self._options.update or check in result.recorded.checks:
            return ""
        # A deleted baseline accepts the removal of its check, and nothing else.
        if (check in result.stored.checks) == (finding.status == "lost"):
            return None
        stored = (each for each in result.findings if not each.against_base)
        if any(each.is_regression and finding_check(each) == check for each in stored):
            return None
        store = self._item.config.stash[STORES][0]
        return self._base.update_of(store, result.place, result.versions.series, check)

    def _if_empty(self, kind: str, name: str) -> Finding | None:
        """Return the finding of a check that has nothing to look at."""
        if BY_TOPIC[kind].is_timed:
            return None
        now, torch = self._result.observed.of(kind)[name], self._result.versions.torch
        found = FINDINGS[kind](now, now, Context(name, self._result.threshold, (torch, torch)))
        return next((each for each in found if each.status == "empty"), None)
