"""Overlapping ranges of a plan are found as comparing every pair would find them."""

import itertools
import math
import random

from pytest_padmm.production.plans.size_ranges import find_overlap
from pytest_padmm.rules.plans import SizeRange
from pytest_padmm.rules.signature import Signature


def matched(entry, span):
    sizes = [[size] for size in entry.shape]
    sizes[span.dim] = range(span.low, min(span.high or math.inf, 9) + 1)
    return {(shape, entry.dtype) for shape in itertools.product(*sizes)}


def test_random_ranges():
    draw, verdicts = random.Random(0), set()
    for _ in range(500):
        ranges = {}
        for _ in range(5):
            shape, dim = tuple(draw.randint(1, 4) for _ in "mkn"), draw.randrange(3)
            high = draw.choice([None, shape[dim], shape[dim] + 1])
            entry = Signature(shape, draw.choice(["float16", "float32"]), ())
            ranges[entry] = SizeRange("mkn"[dim], draw.randint(1, shape[dim]), high)
        pairs = itertools.permutations(ranges, 2)
        expected = [(a, b) for a, b in pairs if matched(a, ranges[a]) & matched(b, ranges[b])]
        assert find_overlap(ranges) in (expected or [None])
        verdicts.add(bool(expected))
    assert verdicts == {True, False}
