"""Titles for asv's site, whose grid and list show little more than a title's start."""

import collections
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from ..rules.gpus import TARGETS

_Tracked = tuple[str, str]  # a test's id, and the name of its check or ""


def titles(subjects: Collection[_Tracked]) -> dict[_Tracked, str]:
    """Each has the parts of its id, and starts with those that the fewest others have."""
    parts = {subject: _parts(*subject) for subject in subjects}
    alike = collections.Counter(map(tuple, parts.values()))
    for (test_id, _), each in parts.items():
        if alike[tuple(each)] > 1:  # as for files of one name in two folders
            each.append(test_id.partition("::")[0])
    uses = collections.Counter(part for each in parts.values() for part in each)
    texts = {key: ", ".join(sorted(each, key=uses.__getitem__)) for key, each in parts.items()}
    # asv's pages take a title for markup.
    return {key: re.sub(r"""[<>&"']""", "_", text) for key, text in texts.items()}


def _parts(test_id: str, check: str) -> list[str]:
    module, _, test = test_id.partition("::")
    function, _, parameters = test.removesuffix("]").partition("[")
    case, _, target = parameters.rpartition("-")
    if target not in TARGETS:
        case, target = parameters, ""
    nested = (*reversed(function.split("::")), PurePosixPath(module).stem)
    names = (each.removeprefix("test_") for each in nested)
    check = f"check {check}" if check.isdigit() else check
    return list(dict.fromkeys(filter(None, [case, check, *names, target])))
