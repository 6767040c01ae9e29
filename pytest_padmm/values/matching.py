"""Compare a call's outcome with eager's and with float64's."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._torch import eager
from ..tensors import guards
from . import aliases, metadata
from .allowance import ValueAllowance
from .calls import Call, Outcome, input_name
from .comparison import Comparison, DiscreteComparison
from .exactness import full_precision_sums
from .float64 import Float64
from .jitter import Jitter
from .tape import NoReplay, Tape

_MAX_JITTERED_RUNS = 16
_MAX_FAULTS_SHOWN = 5


def assert_matches(
    actual: Any, reference_fn: Callable[..., Any], *args: Any, exact: bool | None = None
) -> None:
    """Assert that `actual` is as close to `reference_fn(*args)` in float64 as eager is.

    With `exact`, it must be the float64 result rounded once. By default that holds
    wherever the function only adds and multiplies small whole numbers.
    """
    __tracebackhide__ = True
    call = Call(reference_fn, args, {}, backward=False)
    expected = Expected(reference_fn, call, is_reference=True)
    if expected.caveat:
        warnings.warn(expected.caveat, stacklevel=2)
    faults = expected.faults(Outcome(actual), exact=exact, check_inputs=False)
    guarded = filter(None, map(guards.guard_of, eager.tensors((actual, args))))
    damage = filter(None, (guard.damage() for guard in guarded))
    fail_on([*faults.values(), *damage])


def fail_on(faults: list[str], heading: str = "", ending: str = "") -> None:
    __tracebackhide__ = True
    if faults:
        shown = faults[:_MAX_FAULTS_SHOWN]
        if len(faults) > len(shown):
            shown.append(f"and {len(faults) - len(shown)} more")
        raise AssertionError(heading + "\n".join(shown) + ending)


class Expected:
    """The eager and float64 outcomes of a call.

    `is_reference` says that `fn` is not the code under test, but a reference for it. `on_target`
    returns the context in which to run it.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        call: Call,
        full_precision: bool = False,
        is_reference: bool = False,
        on_target: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
    ) -> None:
        self._fn, self._call, self._on_target = fn, call, on_target
        self.tape = Tape()
        self.error = 0.0  # the largest relative error in norm that a check has seen
        self.caveat: str | None = None  # what makes the check weaker than usual
        with full_precision_sums(full_precision):
            self.eager = self._run_eager(self.tape.record)
        self._names = {id(tensor): name for name, tensor in call.start.tensors.items()}
        try:
            reference = self.results(call.repeat(self._run_float64))
        except NoReplay as op:
            reference = {}
            self.caveat = (
                f"values were compared with eager only: its random draws ({op}) cannot be replayed "
                "in float64"
            )
        self.reference = {name: metadata.as_tensor(value) for name, value in reference.items()}
        results = {k: metadata.as_tensor(v) for k, v in self.results(self.eager).items()}
        self._allowances = {
            name: ValueAllowance(value, self.reference.get(name))
            for name, value in results.items()
            if metadata.is_inexact(value) and self._has_reference_shape(name, value)
        }
        dtypes = (each.eager.dtype for each in self._allowances.values() if is_reference)
        self._kernel = min(dtypes, key=lambda dtype: dtype.itemsize, default=None)
        self._jittered: list[dict[str, Any]] = []  # each run's integers and booleans

    @property
    def jittered_runs(self) -> int:
        return len(self._jittered)

    def drew_differently(self, actual: Outcome) -> bool:
        """Return whether a call drew more or fewer random numbers than eager did."""
        states = zip(actual.random_state, self.eager.random_state, strict=False)
        return self.tape.random and not all(torch.equal(*pair) for pair in states)

    def faults(
        self,
        actual: Outcome,
        *,
        exact: bool | None,
        check_stride: bool = False,
        check_inputs: bool = True,
        check_values: bool = True,
    ) -> dict[str, str]:
        """Describe each wrong result, by name. Without `check_values`, look only for NaNs."""
        got, wanted = self._results_to_compare(actual, check_inputs)
        if got.keys() != wanted.keys():
            missing = {name: f"{name} is missing" for name in wanted if name not in got}
            extra = {n: f"{n} is there, but not in eager" for n in got if n not in wanted}
            return missing | extra
        if not any(isinstance(metadata.as_tensor(v), torch.Tensor) for v in wanted.values()):
            return {
                "": "the function returns no tensor and changes none: there is nothing to compare"
            }

        faults: dict[str, str | None] = {}
        floats: list[Comparison] = []
        discrete: list[DiscreteComparison] = []
        stray_writes = set(map(input_name, actual.mutated.keys() - self.eager.mutated.keys()))
        for name in wanted:
            strided = check_stride and name in actual.results
            faults[name] = metadata.fault(name, got[name], wanted[name], strided)
            value, expected = metadata.as_tensor(got[name]), metadata.as_tensor(wanted[name])
            if faults[name] or not isinstance(expected, torch.Tensor):
                continue
            if name in stray_writes:
                changed = DiscreteComparison(name, value, expected).fault()
                faults[name] = changed and f"{changed}\n  eager does not write to it"
            elif not self._has_reference_shape(name, expected):
                faults[name] = f"{name} cannot be judged: it has another shape in float64"
            elif name in self._allowances:
                floats.append(Comparison(name, value, self._allowances[name]))
            else:
                discrete.append(DiscreteComparison(name, value, expected))

        if check_values:
            faults |= self._value_faults(floats, discrete, exact)
        else:
            faults |= {each.name: each.nan_fault() for each in floats}
        if floats and not any(faults.values()) and not any(each.has_finite for each in floats):
            name = floats[0].name
            if not discrete and any(each.allowance.eager.numel() for each in floats):
                faults[name] = f"{name} has no finite element, so there is nothing to compare"
        if actual.overwrote_cotangent and not self.eager.overwrote_cotangent:
            faults["backward"] = "the backward pass overwrites the gradient that it is given"
        if check_stride:
            faults |= aliases.faults(actual.shared, self.eager.shared)
        return {name: fault for name, fault in faults.items() if fault}

    def _value_faults(
        self, floats: list[Comparison], discrete: list[DiscreteComparison], exact: bool | None
    ) -> dict[str, str | None]:
        self.error = max([self.error, *(each.relative_error for each in floats)])
        if exact is None:
            exact = self.tape.exact and all(each.eager_is_exact for each in floats)
        for each in discrete:
            for results in (self.reference, *([] if exact else self._jittered)):
                each.add(results.get(each.name))
        doubtful: list[Comparison | DiscreteComparison] = [] if exact else [*floats, *discrete]
        while len(self._jittered) < _MAX_JITTERED_RUNS:
            doubtful = [each for each in doubtful if each.in_doubt]
            if not doubtful:
                break
            self._run_jittered()
            for each in discrete:
                each.add(self._jittered[-1].get(each.name))
        faults = {each.name: each.fault() for each in discrete}
        if exact:
            return faults | {each.name: each.exact_fault() for each in floats}
        # A result that passed stays passed, even if a later jittered run lowers its allowance.
        return faults | {e.name: e.fault() if e in doubtful else e.nan_fault() for e in floats}

    def _run_jittered(self) -> None:
        jitter = Jitter(len(self._jittered), self._kernel)
        outcome = self._run_eager(jitter, jitter.opaque)
        results = {name: metadata.as_tensor(value) for name, value in self.results(outcome).items()}
        for name, allowance in self._allowances.items():
            allowance.add(results.pop(name, None))
        self._jittered.append(results)

    def _has_reference_shape(self, name: str, value: torch.Tensor) -> bool:
        reference = self.reference.get(name)
        return reference is None or getattr(reference, "shape", None) == value.shape

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with self._on_target(), eager.without_checkpointing(), eager.with_python_control_flow():
            yield

    def _run_eager(self, handler: eager.Handler, *opaque: Callable[[Any], Any]) -> Outcome:
        def make() -> Outcome:
            with self._running(), eager.intercept(handler, *opaque):
                return self._call.make(self._fn)

        return self._call.repeat(make)

    def _run_float64(self) -> Outcome:
        promoter = Float64()
        widen = promoter.widen

        def promoted(*args: Any, **kwargs: Any) -> dict[str, Any]:
            with promoter.promoting():
                output = self._fn(*args, **kwargs)
            return {name: widen(value) for name, value in Outcome(output).results.items()}

        try:
            with self._running(), eager.intercept(self.tape.replay):
                outcome = self._call.make(promoted)
        except (RuntimeError, TypeError) as error:
            error.add_note(
                "This came from running the function in float64. "
                "If it cannot run so, pass a reference function that can."
            )
            raise
        gradients = {
            key: (leaf, outcome.gradients[id(widen(leaf))][1])
            for key, (leaf, _) in self.eager.gradients.items()
            if id(widen(leaf)) in outcome.gradients
        }
        # A leaf that both runs reached outlives the call. Name it, even if no path leads to it.
        for key, (leaf, _) in gradients.items():
            self._names.setdefault(key, f"the tensor of size {tuple(leaf.shape)} at {key:#x}")
        now = self._call.start.current()
        for name, tensor in self._call.start.tensors.items():
            if tensor.is_leaf and widen(tensor).grad is not None:
                now[f"{name}.grad"] = widen(tensor).grad
        mutated = {
            name: widen(now[name]).detach().clone()
            for name in self.eager.mutated
            if isinstance(now.get(name), torch.Tensor)
        }
        return Outcome(None, gradients, mutated, results=outcome.output)

    def _results_to_compare(
        self, actual: Outcome, check_inputs: bool
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the actual and the eager results, with each input that either call changed."""
        changed = set(actual.mutated)
        if self._fn is not self._call.fn:  # a reference need not update the function's counters
            changed &= self._call.start.tensors.keys()
        inputs = sorted({*changed, *self.eager.mutated}) if check_inputs else []
        first = {name: self._call.start.value(name) for name in inputs}

        def results(outcome: Outcome) -> dict[str, Any]:
            mutated = {name: outcome.mutated.get(name, first[name]) for name in inputs}
            return self.results(dataclasses.replace(outcome, mutated=mutated))

        return results(actual), results(self.eager)

    def results(self, outcome: Outcome) -> dict[str, Any]:
        """Return the outputs, gradients and changed inputs, by the names that failures use."""
        results = dict(outcome.results)
        for key, (_, gradient) in outcome.gradients.items():
            if key in self._names:
                results[gradient_name(self._names[key])] = gradient
        return results | {input_name(name): value for name, value in outcome.mutated.items()}


def gradient_name(name: str) -> str:
    return f"the gradient of {name}"
