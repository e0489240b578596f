"""A table's figure of score against cost."""

import textwrap

from matplotlib.figure import Figure

from evaluators.results import text
from evaluators.results.costs import MEASURES, common_measure, costs
from evaluators.results.tables import Result, Table
from evaluators.terminal import printable

_MAX_NAMED = 10


def costs_to_draw(table: Table) -> dict[str, float]:
    """By name, the costs to draw: none unless they differ."""
    scored = [one for one in table.results if one.n]
    measure = common_measure(scored)
    known = {one.name: cost for one in scored if (cost := getattr(one, measure)) is not None}
    return known if len(set(costs(scored, measure).values())) > 1 else {}


def cost_figure(table: Table) -> Figure:
    """The variants are listed best first. Past ten, the rest are grey."""
    known, scale = costs_to_draw(table), 100 if table.is_share else 1
    results = sorted(map(table.result, known), key=_score, reverse=not table.is_loss)
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for rank, one in enumerate(results):
        cost, colour = known[one.name], f"C{rank}" if rank < _MAX_NAMED else "#c9cfd8"
        ends = [end * scale for end in (one.low, one.high) if end is not None]
        axes.plot([cost] * len(ends), ends, color=colour)
        marker = "*" if one is table.winner else "o"
        axes.plot(
            cost, _score(one) * scale, marker, color=colour, markersize=12 if marker == "*" else 6
        )
    names = [textwrap.fill(printable(one.name), 32) for one in results[:_MAX_NAMED]]
    figure.legend(axes.lines[1::2][:_MAX_NAMED], names, loc="outside right upper")
    axes.set(xlabel=MEASURES[common_measure(results)], ylabel=text.heading(table))
    axes.set_xlim(0, 1.1 * max(known.values()))
    axes.grid()
    return figure


def _score(result: Result) -> float:
    return result.score or 0
