"""Draws charts, and saves them as PNG and SVG."""

import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ensprompt_chains import FORMATS
from evaluators.report.charts import Bar, Chart
from evaluators.results import text
from evaluators.terminal import printable

_INK = "#1c2430"
# A format keeps its colour in every figure. Vanilla is grey.
_PALETTE = "#9aa3af #44aa99 #ddcc77 #cc6677 #88ccee #4477aa #ee8866 #999933 #aa4499 #7b6fd0"
_COLOURS = dict(zip(FORMATS, _PALETTE.split(), strict=False))
_STYLE: dict[str, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c9cfd8",
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9.5,
    "grid.color": "#e6e9ee",
    "hatch.color": "white",
    "legend.frameon": False,
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "svg.hashsalt": "ensprompt",  # The same findings give the same file.
    "text.color": _INK,
    "text.parse_math": False,  # "$x$" in a name is text.
    "ytick.left": False,
}


def save_figures(charts: Iterable[Chart], folder: Path) -> dict[Path, Chart]:
    """Replace the figures of an earlier report. Returns the chart of each SVG file."""
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        if re.fullmatch(r"(gains|scores)-\d+\.(png|svg)", path.name):
            path.unlink()
    saved, counts = {}, Counter[str]()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # Only the PNG lacks such letters: a browser draws the SVG's text in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        for chart in charts:
            counts[chart.kind] += 1
            path = folder / f"{chart.kind}-{counts[chart.kind]}.svg"
            figure = _draw(chart)
            figure.savefig(path, metadata={"Date": None})
            figure.savefig(path.with_suffix(".png"))
            saved[path] = chart
    return saved


def _draw(chart: Chart) -> Figure:
    rows = sum(len(bars) + 1 for bars in chart.clusters.values())
    figure = Figure(figsize=(5.6, 1.7 + 0.18 * max(rows, 5)), layout="constrained")
    axes = figure.subplots()
    row, middles, legend = 0, [], {}
    for bars in chart.clusters.values():
        middles.append(row + (len(bars) - 1) / 2)
        for offset, bar in enumerate(bars):
            legend[bar.format + " with CoT" * bar.cot] = _draw_bar(axes, row + offset, bar, chart)
        row += len(bars) + 1
    axes.set_yticks(middles, [_wrapped(label, 18) for label in chart.clusters])
    axes.set_ylim(row - 1, -1)
    axes.update_datalim([(end * chart.scale, 0) for end in chart.span])
    axes.autoscale(axis="x")
    axes.set_xlabel(_wrapped(chart.axis, 50))
    axes.axvline(0, color=_INK, linewidth=0.8)
    axes.grid(axis="x")
    figure.suptitle(_wrapped(chart.model, 56), x=0.01, ha="left", fontsize=10, fontweight="bold")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=2)
    return figure


def _draw_bar(axes: Axes, row: int, bar: Bar, chart: Chart) -> Any:
    scale = chart.scale
    if bar.interval:
        axes.plot([end * scale for end in bar.interval], [row, row], color=_INK, linewidth=1)
    if bar.parts:
        dots = [part * scale for part in bar.parts]
        axes.plot(dots, [row] * len(dots), ".", color=_INK, markersize=4, alpha=0.6)
    value = text.figure(bar.value, is_share=chart.is_share, signed=chart.kind == "gains")
    margin = axes.get_yaxis_transform()
    axes.annotate(value, (1, row), (38, 0), margin, "offset points", ha="right", va="center")
    colour = _COLOURS.get(bar.format, _INK)
    return axes.barh(row, bar.value * scale, 0.86, color=colour, hatch="////" * bar.cot)


def _wrapped(label: str, width: int) -> str:
    return textwrap.fill(printable(label), width, max_lines=3, placeholder="…")
