"""Draw the HTML report's figures, each as a data URL."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ..cost.price.timeline import Bar
from .changes import CostChange, LatencyChange
from .findings.cost_text import duration
from .items import Item

_COLOURS = {"slower": "#c62828", "faster": "#2e7d32", "inconclusive": "#b26a00"}
_NEUTRAL = "#546e7a"
_WAITING = "#ffcc80"
_SIDE_COLOURS = {"now": "#1565c0"}  # the other side is neutral
_LABEL_LENGTH, _MOST_MODULES = 60, 16


def intervals(changes: Sequence[tuple[Item, LatencyChange]]) -> str:
    figure = Figure(figsize=(9, 0.9 + 0.3 * len(changes)), layout="constrained")
    axes = figure.subplots()
    labels = []
    for row, (item, change) in enumerate(changes):
        colour = _COLOURS.get(change.verdict, _NEUTRAL)
        axes.hlines(row, *change.judged.interval, color=colour, linewidth=3)
        axes.plot(change.judged.ratio, row, "o", color=colour)
        name = f"{item.name} {change.name}" if len(item.latencies) > 1 else item.name
        labels.append(_label(name))
    axes.set_yticks(range(len(changes)), labels, parse_math=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="time against the baseline, with its interval")
    axes.set_ylim(len(changes) - 0.5, -0.5)
    factor = FuncFormatter(lambda value, _: f"{value:.3g}x")
    axes.xaxis.set(major_formatter=factor, minor_formatter=factor)
    return _data_url(figure)


def _label(name: str) -> str:
    """Shorten a name, and drop control characters, which would make the image invalid XML."""
    test = name.partition("::")[2] or name
    return "".join(filter(str.isprintable, test))[-_LABEL_LENGTH:]


def timelines(sides: Mapping[str, Sequence[Bar]]) -> str:
    """Draw the tracks of one or more steps on one axis of time."""
    rows = [
        (side, track)
        for side, bars in sides.items()
        for track in dict.fromkeys(b.track for b in bars)
    ]
    figure = Figure(figsize=(9, 0.8 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for row, (side, track) in enumerate(rows):
        own = [bar for bar in sides[side] if bar.track == track]
        colours = [_WAITING if bar.is_wait else _SIDE_COLOURS.get(side, _NEUTRAL) for bar in own]
        spans = [(bar.start_us, bar.end_us - bar.start_us) for bar in own]
        axes.broken_barh(spans, (row - 0.35, 0.7), facecolors=colours, linewidth=0)
    axes.set_yticks(range(len(rows)), [f"{side} {track}".strip() for side, track in rows])
    axes.set(xlabel="estimated time; amber is a wait for the GPU", xlim=(0, None))
    axes.xaxis.set_major_formatter(_format_time)
    axes.invert_yaxis()
    return _data_url(figure)


def distributions(change: LatencyChange) -> str:
    figure = Figure(figsize=(9, 1.9), layout="constrained")
    axes = figure.subplots()
    sides = change.judged.before, change.judged.now
    for side, label in zip(sides, (change.side, "now"), strict=True):
        colour = _SIDE_COLOURS.get(label, _NEUTRAL)
        axes.ecdf(side.quantiles_us or [side.median_us], label=label, color=colour, marker=".")
    axes.set(xlabel="microseconds", ylabel="share of calls")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return _data_url(figure)


def modules(change: CostChange) -> str:
    rows = change.largest(_MOST_MODULES)
    figure = Figure(figsize=(9, 1 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for side, label in enumerate((change.side, "now")):
        colour = _SIDE_COLOURS.get(label, _NEUTRAL)
        places = [row + 0.4 * side - 0.2 for row in range(len(rows))]
        axes.barh(places, [each[side] for each in rows.values()], 0.4, label=label, color=colour)
    axes.set_yticks(range(len(rows)), list(map(_label, rows)), parse_math=False)
    axes.set(xlabel="estimated time of each module's kernels", ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(_format_time)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return _data_url(figure)


def _format_time(time_us: float, _: object) -> str:
    return duration(time_us) if time_us else "0"


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    # Labels stay text, so the browser finds a font for any script.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
