"""Describe an audited step: its time, what can be saved and how, and where the time goes."""

from collections.abc import Iterator

from ..cost.price.memory_text import size_text
from ..gate.schema.audits import AuditedStep, CodeChange, Gain, ModuleTime
from .findings.cost_text import duration
from .timelines import text_timeline

_BASES = {"estimated": "estimated for", "measured": "measured on", "traced": "traced on"}
_MOST_REMEDIES, _MOST_GAINS, _MOST_BARS = 3, 8, 8
_NOTABLE_UNAUDITED = 0.05  # of a step
_BAR_WIDTH, _LABEL_WIDTH = 30, 56


def summary(step: AuditedStep) -> Iterator[str]:
    yield f"{step.name}: {duration(step.total_us)}, {basis(step)}"
    if step.whole:
        yield from (f"  {line}" for line in figures(step))
    yield f"  {verdict(step)}"
    for code, comment in remedies(step):
        yield f"    {code}  # {comment}"
    yield ""


def details(step: AuditedStep, with_name: bool) -> Iterator[str]:
    """Yield a chart of the time by module, and then the largest gains."""
    if step.whole:
        yield from (*text_timeline(step.whole.timeline), "")
    if lines := list(collective_lines(step)):
        yield from ("estimated collectives", *(f"  {line}" for line in lines), "")
    bars = chart_bars(step, _MOST_BARS)
    if not bars:
        return
    title = f"{step.name}, {chart_title(step)}" if with_name else chart_title(step)
    yield f"{title}; # is the part to gain" if step.gains else title
    width = max(len(_label(each)) for each in bars)
    longest = max(each.time_us for each in bars) or 1
    for each in bars:
        length = round(_BAR_WIDTH * each.time_us / longest)
        lost = max(round(_BAR_WIDTH * each.gain_us / longest), 1) if each.gain_us > 0 else 0
        bar = "=" * (length - lost) + "#" * lost
        yield f"  {_label(each):{width}} {duration(each.time_us):>9}  {bar}".rstrip()
    yield ""
    for number, gain in enumerate(step.gains[:_MOST_GAINS], 1):
        yield f"{number}. {amount(gain)}: {gain.why}"
        yield f"   {location(gain)}"
        yield f"   {gain.advice}"
    if more := step.gains[_MOST_GAINS:]:
        yield f"and {len(more)} more, which --report lists"
    if step.gains:
        yield ""


def basis(step: AuditedStep) -> str:
    return f"{_BASES[step.basis]} {step.device}"


def figures(step: AuditedStep) -> Iterator[str]:
    """Yield a line each for what limits the step, its memory, its rates and its communication."""
    whole = step.whole
    assert whole is not None
    times = f"kernels {duration(step.time_us)}, host {duration(whole.host_us)}"
    yield f"{whole.limit} limits it ({times}); peak memory {whole.peak_bytes / 2**30:.2f} GiB"
    if whole.memory:
        yield whole.memory
    rates = []
    if whole.batch and whole.step_us:
        size, unit = whole.batch
        rates.append(f"{1e6 * size / whole.step_us:,.0f} {unit} a second ({size:,} a step)")
        if whole.collectives:
            rates[0] += " through this rank"
    if whole.flop_utilisation is not None:
        rates.append(f"FLOP utilisation {whole.flop_utilisation:.1%}")
    if rates:
        yield "; ".join(rates)
    if whole.collectives:
        exposed = duration(whole.exposed_communication_us)
        yield f"communication {duration(whole.communication_us)}, of which {exposed} is exposed"


def collective_lines(step: AuditedStep) -> Iterator[str]:
    for each in step.whole.collectives if step.whole else ():
        nodes = f" in {each.nodes} nodes" if each.nodes > 1 else ""
        what = f"{each.calls} x {each.op} over {each.gpus} GPUs{nodes}, {size_text(each.bytes)}"
        where = ", ".join(filter(None, (each.module, each.source)))
        most = f", most at {where}" if where else ""
        yield f"{what}: {duration(each.time_us)}, {duration(each.exposed_us)} exposed{most}"


def is_partly_audited(step: AuditedStep) -> bool:
    return step.unaudited_us > _NOTABLE_UNAUDITED * step.time_us


def verdict(step: AuditedStep) -> str:
    if not is_partly_audited(step):
        return _gain(step)
    rest = f"{min(step.unaudited_us / step.time_us, 0.99):.0%} of the time was not audited"
    if step.unaudited_us >= step.time_us:
        rest = "none of the time was audited"
    if step.gains or step.remedies:
        return f"{_gain(step)}, and {rest}"
    return f"cannot tell what there is to gain: {rest}"


def _gain(step: AuditedStep) -> str:
    if not (step.gains or step.remedies):
        return "nothing to gain"
    kinds = sorted({*map(_basis_of, step.gains), *map(_basis_of, step.remedies)})
    share = step.gain_us / step.total_us
    return f"{duration(step.gain_us)} to gain ({share:.1%}), {' and '.join(kinds)}"


def remedies(step: AuditedStep) -> list[tuple[str, str]]:
    """List lines of code with comments. The top gain's advice leads if no line saves as much."""
    lines = [
        (each.code, ", ".join(filter(None, (f"wins {amount(each)}", each.remark))))
        for each in step.remedies[:_MOST_REMEDIES]
    ]
    top = step.gains[0] if step.gains else None
    if top and not top.size and all(each.gain_us < top.gain_us for each in step.remedies):
        lines.insert(
            0, (top.source or top.module or "the step", f"wins {amount(top)}: {top.advice}")
        )
    return lines


def amount(item: Gain | CodeChange) -> str:
    return f"{duration(item.gain_us)} {_basis_of(item)}"


def _basis_of(item: Gain | CodeChange) -> str:
    return "measured" if item.measured else "estimated"


def location(gain: Gain) -> str:
    source = f" ({gain.source})" if gain.source else ""
    kernels = f", {gain.calls} kernels" if gain.calls > 1 else ""
    return f"{gain.module or 'the step'}{source}{kernels}"


def chart_title(step: AuditedStep) -> str:
    return "time by op" if step.basis == "traced" else "estimated time by module"


def chart_bars(step: AuditedStep, most: int) -> list[ModuleTime]:
    """Pick the modules with most to gain and the slowest ones. A last bar sums up the rest."""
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
