"""Hold what some code produced against eager and against float64."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._torch import eager
from ..tensors import guards
from . import comparison
from .calls import Call, Outcome
from .exactness import full_precision_sums
from .float64 import Float64
from .jitter import Jitter
from .tape import Tape

_MOST_JITTERED_RUNS = 8
_MOST_FAULTS_SHOWN = 5


def assert_matches(
    actual: Any, reference_fn: Callable[..., Any], *args: Any, exact: bool | None = None
) -> None:
    """Assert that `actual` is as close to `reference_fn(*args)` in float64 as eager is.

    With `exact`, it must be the float64 result rounded once. By default that holds
    wherever the function only adds and multiplies small whole numbers.
    """
    __tracebackhide__ = True
    call = Call(reference_fn, args, {}, backward=False)
    expected = Expected(reference_fn, call)
    faults = expected.faults(Outcome(actual), exact=exact, check_inputs=False)
    guarded = filter(None, map(guards.guard_of, eager.tensors((actual, args))))
    fail_on(faults + [damage for guard in guarded if (damage := guard.damage())])


def fail_on(faults: list[str], heading: str = "") -> None:
    __tracebackhide__ = True
    if faults:
        more = len(faults) - _MOST_FAULTS_SHOWN
        tail = [f"and {more} more"] if more > 0 else []
        raise AssertionError(heading + "\n".join(faults[:_MOST_FAULTS_SHOWN] + tail))


class Expected:
    """The eager and float64 outcomes of a call."""

    def __init__(self, fn: Callable[..., Any], call: Call, full_precision: bool = False) -> None:
        self._fn, self._call = fn, call
        self.tape = Tape()
        self.error = 0.0  # the largest finite one of the outcomes so far, relative and in norm
        with full_precision_sums(full_precision):
            self._eager = self._intercepted(self.tape.record)
        self._reference = call.repeat(self._in_float64)

    def faults(
        self,
        actual: Outcome,
        *,
        exact: bool | None,
        check_stride: bool = False,
        check_inputs: bool = True,
    ) -> list[str]:
        """Everything that is wrong with an outcome."""
        inputs = sorted({*actual.mutated, *self._eager.mutated}) if check_inputs else []
        got, eager, reference = (
            self._results(outcome, inputs) for outcome in (actual, self._eager, self._reference)
        )
        if got.keys() != eager.keys():
            return [f"{name} is missing" for name in eager if name not in got] + [
                f"{name} is there, but not in eager" for name in got if name not in eager
            ]
        if not any(isinstance(value, torch.Tensor) for value in eager.values()):
            return ["the function returns no tensor and changes none: there is nothing to compare"]

        faults: list[str | None] = []
        comparisons = []
        for name, expected in eager.items():
            value = got[name]
            strided = check_stride and name.startswith("output")
            if form := _form_fault(name, value, expected, strided):
                faults.append(form)
            elif not isinstance(expected, torch.Tensor):
                continue
            elif getattr(reference.get(name), "shape", None) != expected.shape:
                faults.append(f"{name} cannot be judged: it has another shape in float64")
            elif name in map(_input_name, set(inputs) - set(self._eager.mutated)):
                changed = comparison.discrete_fault(name, value, expected, expected)
                faults.append(changed and f"{changed}\n  eager does not write to it")
            elif expected.is_floating_point() or expected.is_complex():
                comparisons.append(comparison.Comparison(name, value, expected, reference[name]))
            else:
                faults.append(comparison.discrete_fault(name, value, expected, reference[name]))

        self.error = max([self.error, *(each.relative_error for each in comparisons)])
        if exact is None:
            exact = self.tape.exact and all(each.eager_is_exact for each in comparisons)
        if exact:
            faults += (each.exact_fault() for each in comparisons)
        else:
            self._estimate_floors(comparisons, inputs)
            faults += (each.fault() for each in comparisons)
        return [fault for fault in faults if fault]

    def _estimate_floors(self, comparisons: list[comparison.Comparison], inputs: list[str]) -> None:
        """Only a result that eager's own error does not cover needs a floor."""
        doubtful = [each for each in comparisons if each.needs_floor]
        eager = self._results(self._eager, inputs)
        for seed in range(_MOST_JITTERED_RUNS):
            if not doubtful:
                break
            jittered = self._results(self._intercepted(Jitter(seed)), inputs)
            for each in doubtful:
                if getattr(jittered.get(each.name), "shape", None) == eager[each.name].shape:
                    each.floor.add(jittered[each.name], eager[each.name])
            doubtful = [each for each in doubtful if not each.floor.settled]

    def _intercepted(self, handler: eager.Handler) -> Outcome:
        def make() -> Outcome:
            with eager.intercept(handler):
                return self._call.make(self._fn)

        return self._call.repeat(make)

    def _in_float64(self) -> Outcome:
        promoter = Float64()

        def promoted(*args: Any, **kwargs: Any) -> Any:
            with promoter.promoting():
                output = self._fn(*args, **kwargs)
            return eager.map_tensors(promoter.twin, output)

        with _explained(), eager.intercept(self.tape.replay):
            outcome = self._call.make(promoted)
        gradients = {
            key: (leaf, outcome.gradients[id(promoter.twin(leaf))][1])
            for key, (leaf, _) in self._eager.gradients.items()
            if id(promoter.twin(leaf)) in outcome.gradients
        }
        tensors = self._call.start.tensors
        mutated = {
            name: guards.distinct(promoter.twin(tensors[name]).detach()).clone()
            for name in self._eager.mutated
        }
        return Outcome(outcome.output, gradients, mutated)

    def _results(self, outcome: Outcome, inputs: list[str]) -> dict[str, Any]:
        """An outcome's outputs, gradients and changed inputs, by the names that failures use."""
        start = self._call.start
        names = {id(tensor): name for name, tensor in start.tensors.items()}
        results = {f"output{path}": leaf for path, leaf in eager.leaves(outcome.output).items()}
        for key, (leaf, gradient) in outcome.gradients.items():
            name = names.get(key, f"the tensor of size {tuple(leaf.shape)} at {key:#x}")
            results[f"the gradient of {name}"] = gradient
        for name in inputs:
            results[_input_name(name)] = outcome.mutated.get(name, start.value(name))
        return results


def _input_name(name: str) -> str:
    return f"the input {name}"


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError) as error:
        error.add_note(
            "This came from running the function in float64. "
            "If it cannot run so, pass a reference function that can."
        )
        raise


def _form_fault(name: str, value: Any, expected: Any, check_stride: bool) -> str | None:
    """A difference in anything but a tensor's elements."""
    if isinstance(value, torch.Tensor) != isinstance(expected, torch.Tensor):
        return f"{name} is a {type(value).__name__}, eager's a {type(expected).__name__}"
    if not isinstance(expected, torch.Tensor):
        return _plain_fault(name, value, expected)
    for what, got, wanted in (
        ("size", tuple(value.shape), tuple(expected.shape)),
        ("dtype", value.dtype, expected.dtype),
        ("device", value.device, expected.device),
    ):
        if got != wanted:
            return f"{name} has {what} {got}, eager's has {wanted}"
    # The stride of a dim of one element addresses nothing.
    strides = zip(value.shape, value.stride(), expected.stride(), strict=True)
    if check_stride and value.numel() and any(n > 1 and a != b for n, a, b in strides):
        return f"{name} has strides {value.stride()}, eager's has {expected.stride()}"
    return None


def _plain_fault(name: str, value: Any, expected: Any) -> str | None:
    if isinstance(expected, (int, float, str, bytes, type(None), torch.dtype, torch.device)):
        return None if value == expected else f"{name} is {value!r}, eager's is {expected!r}"
    return (
        f"{name} is a {type(expected).__name__}, which cannot be compared: "
        "return tensors in tuples, lists or dicts"
    )
