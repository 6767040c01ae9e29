"""The HTML report's figures, each as a data URL."""

import base64
import io
import warnings
from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from .items import Change, Item

_COLOURS = {"slower": "#c62828", "faster": "#2e7d32", "inconclusive": "#b26a00"}
_NEUTRAL = "#546e7a"
_LABEL_LENGTH = 60


def intervals(changes: Sequence[tuple[Item, Change]]) -> str:
    figure = Figure(figsize=(9, 0.9 + 0.3 * len(changes)), layout="constrained")
    axes = figure.subplots()
    for row, (_, change) in enumerate(changes):
        colour = _COLOURS.get(change.verdict, _NEUTRAL)
        axes.hlines(row, *change.judged.interval, color=colour, linewidth=3)
        axes.plot(change.judged.ratio, row, "o", color=colour)
    names = (item.name + f" {change.name}" * (len(item.changes) > 1) for item, change in changes)
    labels = [_label(name) for name in names]
    axes.set_yticks(range(len(changes)), labels, parse_math=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="time against the baseline, with its interval")
    axes.set_ylim(len(changes) - 0.5, -0.5)
    factor = FuncFormatter(lambda value, _: f"{value:.3g}x")
    axes.xaxis.set(major_formatter=factor, minor_formatter=factor)
    return _address(figure)


def _label(name: str) -> str:
    """A control character would make the image invalid XML."""
    test = name.partition("::")[2] or name
    return "".join(filter(str.isprintable, test))[-_LABEL_LENGTH:]


def distributions(change: Change) -> str:
    figure = Figure(figsize=(9, 1.9), layout="constrained")
    axes = figure.subplots()
    sides = {"baseline": change.judged.before, "now": change.judged.now}
    for (label, side), colour in zip(sides.items(), (_NEUTRAL, "#1565c0"), strict=True):
        axes.ecdf(side.quantiles_us or [side.median_us], label=label, color=colour, marker=".")
    axes.set(xlabel="microseconds", ylabel="share of calls")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return _address(figure)


def _address(figure: Figure) -> str:
    image = io.BytesIO()
    # Labels stay text, so the browser finds a font for any script.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
