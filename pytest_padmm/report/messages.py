"""The text of each finding."""

from ..gate.decisions import Differences, Pair
from ..gate.latency import Judgement
from ..gate.records import Buffer, Decision, Dims


def padding_changes(differences: Differences, then: str, now: str) -> str:
    """`then` and `now` are the two torch versions."""
    blocks = [
        _block(f"padding changed: {_product(pair.either)}", _decisions(pair), then, now)
        for pair in differences.products
    ]
    for pair in differences.buffers:
        buffer = pair.either
        title = f"stride padding changed: buffer {buffer.size} {buffer.dtype} ({buffer.phase})"
        blocks.append(_block(title, (_strides(pair.before), _strides(pair.now)), then, now))
    return "\n".join(blocks)


def unstable_decisions(differences: Differences) -> str:
    lines = []
    for pair in differences.unstable:
        assert pair.before is not None
        assert pair.now is not None
        assert pair.now.timings_ms is not None
        plain, padded = pair.now.timings_ms
        way = "as in" if pair.before.padding == pair.now.padding else "unlike in"
        lines.append(
            f"unstable: {_product(pair.now)}: padding is {plain / padded:.2f}x as fast and needs "
            f"{pair.now.multiplier:g}x; {_applied(pair.now)}, {way} the baseline"
        )
    return "\n".join(lines)


def latency(judgement: Judgement) -> str:
    times = f"latency: {_us(judgement.before.median_us)} -> {_us(judgement.now.median_us)}"
    ratio, (low, high) = judgement.ratio, judgement.interval
    match judgement.verdict:
        case "slower":
            return f"{times}, {ratio:.2f}x slower [{low:.2f}, {high:.2f}], confirmed"
        case "faster":
            change = f"{1 / ratio:.2f}x faster [{1 / high:.2f}, {1 / low:.2f}]"
            return f"{times}, {change}; update the baseline to keep the gain"
        case verdict:
            return f"{times}, {ratio:.2f}x the time [{low:.2f}, {high:.2f}], {verdict}"


def _us(time: float) -> str:
    return f"{time:.0f} us" if time >= 100 else f"{time:.1f} us"


def _block(title: str, sides: tuple[str, str], then: str, now: str) -> str:
    labels = [f"torch {version.split('+')[0]}:" for version in (then, now)]
    return f"{title}\n  baseline, {labels[0]} {sides[0]}\n  now,      {labels[1]} {sides[1]}"


def _product(decision: Decision) -> str:
    size = "x".join(map(str, decision.shape))
    batch = "" if decision.batch is None else f"{decision.batch} of "
    dynamic = f", dynamic {' '.join(decision.dynamic).upper()}" if decision.dynamic else ""
    where = ", ".join(filter(None, (decision.source, decision.phase)))
    return f"{decision.op} {batch}{size} {decision.dtype}{dynamic} ({where})"


def _decisions(pair: Pair[Decision]) -> tuple[str, str]:
    def words(decision: Decision | None) -> str:
        if decision is None:
            return "no such product"
        text = f"{_applied(decision)}, {decision.reason}"
        if decision.timings_ms:
            plain, padded = (_us(time * 1000) for time in decision.timings_ms)
            text += f" (plain {plain}, padded {padded})"
        if pair.before and pair.now and pair.before.misalignment != pair.now.misalignment:
            text += f"; full padding: {_growth(decision, decision.misalignment) or 'none'}"
        return text

    return words(pair.before), words(pair.now)


def _applied(decision: Decision) -> str:
    return _growth(decision, decision.padding) or "not padded"


def _growth(decision: Decision, padding: Dims) -> str:
    dims = zip("MKN", decision.shape, padding, strict=True)
    return ", ".join(f"{name} {size} -> {size + extra}" for name, size, extra in dims if extra)


def _strides(buffer: Buffer | None) -> str:
    return f"strides {buffer.unpadded_stride} -> {buffer.stride}" if buffer else "not padded"
