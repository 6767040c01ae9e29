"""An audit's answer in words: each step's time, what can be won and how, and where time goes."""

from collections.abc import Iterator
from typing import NamedTuple

from ..gate.schema.audits import AuditedStep, CodeChange, Findings, Gain, ModuleTime
from .findings.cost_text import duration as duration

_BASES = {"estimated": "estimated for", "measured": "measured on", "traced": "traced on"}
_KERNELS = ("16-bit", "fp8", "int8", "grouped")
_MOST_REMEDIES, _MOST_GAINS, _MOST_BARS, _BAR_WIDTH, _LABEL_WIDTH = 3, 8, 8, 30, 56


class AuditTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def answer(step: AuditedStep) -> Iterator[str]:
    yield f"{step.name}: {duration(step.time_us)}, {basis(step)}"
    yield f"  {verdict(step)}"
    for code, comment in remedies(step):
        yield f"    {code}  # {comment}"
    yield ""


def details(step: AuditedStep, named: bool) -> Iterator[str]:
    bars = modules(step, _MOST_BARS)
    if not bars:
        return
    yield (
        f"{step.name}, " * named + chart_title(step) + "; # is the part to gain" * bool(step.gains)
    )
    width, most = max(len(_label(each)) for each in bars), max(each.time_us for each in bars) or 1
    for each in bars:
        whole, lost = (round(_BAR_WIDTH * time / most) for time in (each.time_us, each.gain_us))
        lost = max(lost, each.gain_us > 0)
        bar = "=" * (whole - lost) + "#" * lost
        yield f"  {_label(each):{width}} {duration(each.time_us):>9}  {bar}".rstrip()
    yield ""
    for number, gain in enumerate(step.gains[:_MOST_GAINS], 1):
        yield f"{number}. {amount(gain)}: {gain.why}"
        yield f"   {place(gain)}"
        yield f"   {gain.advice}"
    if more := step.gains[_MOST_GAINS:]:
        yield f"and {len(more)} more, which --report lists"
    yield from [""] * bool(step.gains)


def basis(step: AuditedStep) -> str:
    return f"{_BASES[step.basis]} {step.device}"


def verdict(step: AuditedStep) -> str:
    if not (step.gains or step.remedies):
        return "nothing to gain"
    parts: list[Gain | CodeChange] = [*step.gains, *step.remedies]
    kinds = sorted({_how(each) for each in parts})
    share = step.gain_us / step.time_us
    return f"{duration(step.gain_us)} to gain ({share:.1%}), {' and '.join(kinds)}"


def remedies(step: AuditedStep) -> list[tuple[str, str]]:
    """Each line of code with its comment. A first gain that no one line wins has its advice."""
    lines = [
        (each.code, ", ".join(filter(None, (f"wins {amount(each)}", each.remark))))
        for each in step.remedies[:_MOST_REMEDIES]
    ]
    first = step.gains[0] if step.gains else None
    if first and not first.size and all(each.gain_us < first.gain_us for each in step.remedies):
        lines.insert(0, (first.source or first.module, f"wins {amount(first)}: {first.advice}"))
    return lines


def amount(item: Gain | CodeChange) -> str:
    return f"{duration(item.gain_us)} {_how(item)}"


def _how(item: Gain | CodeChange) -> str:
    return "measured" if item.measured else "estimated"


def place(gain: Gain) -> str:
    source = f" ({gain.source})" * bool(gain.source)
    return f"{gain.module or 'the step'}{source}" + f", {gain.calls} kernels" * (gain.calls > 1)


def chart_title(step: AuditedStep) -> str:
    return "time by op" if step.basis == "traced" else "estimated time by module"


def modules(step: AuditedStep, most: int) -> list[ModuleTime]:
    """Those with most to gain and the slowest, by time, and then all others as one."""
    losing = sorted((each for each in step.modules if each.gain_us), key=lambda m: -m.gain_us)
    chosen = list(dict.fromkeys([*losing[: most // 2], *step.modules]))[:most]
    bars = [each for each in step.modules if each in chosen]
    if rest := [each for each in step.modules if each not in chosen]:
        times = sum(each.time_us for each in rest), sum(each.gain_us for each in rest)
        bars.append(ModuleTime(f"{len(rest)} more", *times))
    return bars


def _label(bar: ModuleTime) -> str:
    name = "".join(filter(str.isprintable, bar.module)) or "(no module)"
    return name if len(name) <= _LABEL_WIDTH else "..." + name[3 - _LABEL_WIDTH :]


def layers(findings: Findings) -> AuditTable:
    """Every layer under tensor parallelism, and else those that some kernel refuses."""
    is_split = findings.shards > 1
    header = ["layer", "count", "in x out", *[f"on each of {findings.shards}"] * is_split]
    rows = []
    for layer in (each for each in findings.layers if each.refused or is_split):
        sizes = ["{} x {}".format(*each) for each in (layer.features, layer.shard)]
        row = [layer.name or "(the model)", str(layer.count), *sizes[: 1 + is_split]]
        for kernel in _KERNELS:
            pairs = zip(layer.features, layer.refused.get(kernel, layer.features), strict=True)
            taken = " and ".join(dict.fromkeys(str(new) for old, new in pairs if new != old))
            fault = "slow" if kernel == "16-bit" else "refused"
            row.append(f"{fault}: use {taken}" if taken else "ok")
        rows.append(row)
    return AuditTable("Layers, and the kernels that take them", [*header, *_KERNELS], rows)
