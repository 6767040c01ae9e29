"""Make titles for asv's site, whose grid shows only the first 45 or so characters of each."""

import collections
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from ..rules.gpus import TARGETS

_Tracked = tuple[str, str]  # a test's id, and the name of its check or ""


def titles(every: Collection[_Tracked]) -> dict[_Tracked, str]:
    """Order the parts of each id so that those that the fewest other tests have come first.

    A target is short, so it comes first if the test runs on another one too.
    """
    parts = {tracked: _parts(*tracked) for tracked in every}
    tests_with, targets_of = collections.defaultdict(set), collections.defaultdict(list)
    for (test_id, _), (names, target) in parts.items():
        targets_of[names].append(target)
        for name in names:
            tests_with[name].add(test_id)

    found = {}
    for (test_id, check), (names, target) in parts.items():
        words = sorted(names, key=lambda name: len(tests_with[name]))
        words.insert(0 if len(set(targets_of[names])) > 1 else len(words), target)
        if targets_of[names].count(target) > 1:  # files of one name, in two folders
            words.insert(0, str(PurePosixPath(test_id.partition("::")[0]).parent))
        # asv's pages treat a title as HTML.
        found[test_id, check] = re.sub(r"""[<>&"']""", "_", ", ".join(filter(None, words)))
    return found


def _parts(test_id: str, check: str) -> tuple[tuple[str, ...], str]:
    module, _, test = test_id.partition("::")
    function, _, parameters = test.removesuffix("]").partition("[")
    case, _, target = parameters.rpartition("-")
    if target not in TARGETS:
        case, target = parameters, ""
    nested = (*reversed(function.split("::")), PurePosixPath(module).stem)
    names = (each.removeprefix("test_") for each in nested)
    return (case, f"check {check}" if check.isdigit() else check, *names), target
