"""Give wider tolerances in `asv compare` to the measures that are a single noisy reading.

asv's site has `regressions_thresholds`, but `compare` and `continuous` have one factor for all
benchmarks. So two of their functions are patched: one sees a benchmark's name and marks its
value, and the other compares marked values by their own tolerance. If asv renames either, the
plugin fails to load.
"""

import functools
from collections.abc import Iterator
from typing import Any

from asv.commands import compare

# A reading is worse past `factor * before + floor`.
_TOLERANCES = {"error": (4.0, 0.0), "compile_time": (2.25, 3.0)}


class _Noisy(float):
    tolerance: tuple[float, float]


@functools.cache
def install() -> None:
    unroll, is_better = vars(compare)["unroll_result"], vars(compare)["_is_result_better"]

    def unroll_and_mark(benchmark: str, *args: Any) -> Iterator[tuple[Any, ...]]:
        for name, value, *rest in unroll(benchmark, *args):
            if value is not None and (tolerance := _TOLERANCES.get(benchmark.partition(".")[0])):
                value = _Noisy(value)
                value.tolerance = tolerance
            yield name, value, *rest

    def is_better_with_tolerance(better: float, worse: float, *args: Any, **kwargs: Any) -> bool:
        if isinstance(better, _Noisy):
            factor, floor = better.tolerance
            return worse > factor * better + floor
        return bool(is_better(better, worse, *args, **kwargs))

    vars(compare).update(unroll_result=unroll_and_mark, _is_result_better=is_better_with_tolerance)
