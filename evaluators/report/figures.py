"""The charts, as PNG and SVG. They follow Figures 3 to 6 of Tang et al. (arXiv 2408.08780)."""

import re
import textwrap
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, Literal, NamedTuple

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ensprompt_chains import FORMATS
from evaluators.report.overview import Overview, condition
from evaluators.results import text
from evaluators.results.tables import MeanGain, Table
from evaluators.terminal import printable

_MAX_CLUSTERS = 12
_INK = "#1c2430"
# A format keeps its colour in every figure. Vanilla is grey.
_PALETTE = "#9aa3af #44aa99 #ddcc77 #cc6677 #88ccee #4477aa #ee8866 #999933 #aa4499 #7b6fd0 #117733"
_COLOURS = dict(zip(FORMATS, cycle(_PALETTE.split())))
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


class Bar(NamedTuple):
    """A value, with its 95% interval and any values that it is the mean of."""

    format: str
    value: float
    interval: Sequence[float]
    parts: Sequence[float] = ()
    cot: bool = False


@dataclass(frozen=True)
class Chart:
    """Labelled clusters of bars, for one model."""

    kind: Literal["gains", "scores"]
    model: str
    axis: str
    caption: str
    is_share: bool
    clusters: dict[str, list[Bar]]
    #: Values that the axis must reach, so that charts shown side by side share their scale.
    span: Sequence[float] = ()

    @property
    def scale(self) -> int:
        return 100 if self.is_share else 1


def charts(group: Overview, means: Sequence[MeanGain]) -> Iterator[Chart]:
    """Each model's gains. Outside translation, as in the paper, its scores come first."""
    gains: Callable[[Sequence[Table]], Iterator[Chart]] = partial(_gains, means=means)
    for kind in [gains] if group.tables[0].is_translation else [_scores, gains]:
        alike = [chart for model in group.by_model.values() for chart in kind(model.tables)]
        bars = [bar for chart in alike for cluster in chart.clusters.values() for bar in cluster]
        ends = [end for bar in bars for end in (bar.value, *bar.interval, *bar.parts)]
        yield from (replace(chart, span=(min(ends), max(ends))) for chart in alike)


def _scores(tables: Sequence[Table]) -> Iterator[Chart]:
    first, bars = tables[0], defaultdict(list)
    one_selector = len({result.selector for result in first.results}) == 1
    for table in tables:
        for one in table.results:
            if one.score is not None:
                label = table.task if one_selector else f"{table.task} · {one.selector}"
                bars[label].append(
                    Bar(
                        one.format if one.name != one.selector else one.name,
                        one.score,
                        () if one.low is None or one.high is None else (one.low, one.high),
                        cot=one.cot,
                    )
                )
    axis = text.heading(first)
    caption = "Each variant's score, with its 95% interval. After the paper's Figures 5 and 6."
    clusters = list(bars.items())
    for start in range(0, len(clusters), _MAX_CLUSTERS):
        shown = dict(clusters[start : start + _MAX_CLUSTERS])
        yield Chart("scores", first.model, axis, caption, first.is_share, shown)


def _gains(tables: Sequence[Table], means: Sequence[MeanGain]) -> Iterator[Chart]:
    first, by_variant, bars = tables[0], defaultdict(list), defaultdict(list)
    pooled = {(one.name, one.model, one.tasks[0]): one for one in means}
    for table in tables:
        for one in table.comparisons:
            if one.format != "vanilla":
                by_variant[one.variant].append(one)
    for group in by_variant.values():
        one, gains = group[0], [each.difference for each in group]
        if len(tables) == 1:
            bars[condition(one)].append(Bar(one.format, one.difference, (one.low, one.high)))
        elif mean := pooled.get((one.name, first.model, first.task)):
            bars[condition(one)].append(
                Bar(one.format, mean.difference, (mean.low, mean.high), gains)
            )
    if len(tables) == 1:
        scope, spread = f"on {first.task}", "with its 95% interval"
    else:
        scope, spread = (
            f"mean of {len(tables)} tasks",
            "with its 95% interval and a dot for each task",
        )
    axis = f"gain over Vanilla in {first.metric} points, {scope}"
    if first.is_loss:
        axis = f"change from Vanilla in {text.heading(first)}, {scope}"
    caption = f"Each format's gain over Vanilla, {spread}. After the paper's Figures 3 and 4."
    if bars:
        yield Chart("gains", first.model, axis, caption, first.is_share, dict(bars))


def save_figures(drawings: Iterable[tuple[str, Callable[[], Figure]]], folder: Path) -> list[Path]:
    """Replace the figures of an earlier report with these kinds. Returns their SVG files."""
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        if re.fullmatch(r"(gains|scores|labels|cost)-\d+\.(png|svg)", path.name):
            path.unlink()
    saved, counts = [], Counter[str]()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # Only the PNG lacks such letters: a browser draws the SVG's text in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        for kind, draw in drawings:
            counts[kind] += 1
            saved.append(path := folder / f"{kind}-{counts[kind]}.svg")
            figure = draw()
            figure.savefig(path, metadata={"Date": None})
            figure.savefig(path.with_suffix(".png"))
    return saved


def draw_chart(chart: Chart) -> Figure:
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
    ends = [end * scale for end in bar.interval]
    axes.plot(ends, [row] * len(ends), color=_INK, linewidth=1)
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
