"""A label task's figure: the weakest labels, calibration, and accuracy against coverage."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evaluators.results.labels import LabelOutcomes
from evaluators.results.tables import Table
from evaluators.terminal import printable

_MAX_LABELS = 12
_COLOUR = "#4477aa"


def label_figure(table: Table) -> Figure:
    outcomes = table.outcomes.labels[table.winner.name]
    panels = [_by_label, _calibration, _coverage] if outcomes.has_probabilities else [_by_label]
    figure = Figure(figsize=(2 + 3 * len(panels), 3.2), layout="constrained")
    for draw, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(axes, outcomes)
        axes.set_xlim(0, 1.02)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _by_label(axes: Axes, outcomes: LabelOutcomes) -> None:
    every = outcomes.by_label
    shown = every[:_MAX_LABELS]
    names = [textwrap.shorten(printable(one.name), 28, placeholder="…") for one in shown]
    axes.barh(range(len(shown)), [one.f1 for one in shown], tick_label=names, color=_COLOUR)
    axes.invert_yaxis()
    axes.grid(axis="x")
    axes.set(xlabel="F1", title="The weakest labels" if every != shown else "By label")


def _calibration(axes: Axes, outcomes: LabelOutcomes) -> None:
    confidence, accuracy, items = zip(*outcomes.calibration, strict=True)
    axes.plot([0, 1], [0, 1], "--", color="#9aa3af", linewidth=1)
    axes.scatter(confidence, accuracy, [10 + 200 * n / sum(items) for n in items], _COLOUR)
    _accuracy_against(axes, "confidence", "Calibration")


def _coverage(axes: Axes, outcomes: LabelOutcomes) -> None:
    axes.plot(*zip(*outcomes.accuracy_by_coverage, strict=True), color=_COLOUR)
    _accuracy_against(axes, "items answered, the surest first", "Accuracy against coverage")


def _accuracy_against(axes: Axes, label: str, title: str) -> None:
    axes.set(xlabel=label, ylabel="accuracy", title=title, ylim=(-0.04, 1.04))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()
