"""What the figures show. They follow Figures 3 to 6 of Tang et al. (arXiv 2408.08780)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, NamedTuple

from evaluators.report.overview import Overview, condition
from evaluators.results.tables import Table

_MAX_CLUSTERS = 12


class Bar(NamedTuple):
    """A value, with its 95% interval or else the values that it is the mean of."""

    format: str
    value: float
    interval: tuple[float, float] | None = None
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


def charts(family: Overview) -> Iterator[Chart]:
    """Each model's gains. Outside translation, as in the paper, its scores come first."""
    for kind in [_gains] if family.tables[0].is_translation else [_scores, _gains]:
        alike = [chart for model in family.by_model.values() for chart in kind(model.tables)]
        bars = [bar for chart in alike for cluster in chart.clusters.values() for bar in cluster]
        ends = [end for bar in bars for end in bar.interval or bar.parts]
        yield from (replace(chart, span=(min(ends), max(ends))) for chart in alike)


def _scores(tables: Sequence[Table]) -> Iterator[Chart]:
    first, bars = tables[0], defaultdict(list)
    one_selector = len({result.selector for result in first.results}) == 1
    for table in tables:
        for one in table.results:
            if one.score is not None and one.low is not None and one.high is not None:
                label = table.task if one_selector else f"{table.task} · {one.selector}"
                bars[label].append(Bar(one.format, one.score, (one.low, one.high), cot=one.cot))
    axis = first.metric + " (%)" * first.is_share
    caption = "Each variant's score, with its 95% interval. After the paper's Figures 5 and 6."
    clusters = list(bars.items())
    for start in range(0, len(clusters), _MAX_CLUSTERS):
        shown = dict(clusters[start : start + _MAX_CLUSTERS])
        yield Chart("scores", first.model, axis, caption, first.is_share, shown)


def _gains(tables: Sequence[Table]) -> Iterator[Chart]:
    first, by_variant, bars = tables[0], defaultdict(list), defaultdict(list)
    for table in tables:
        for one in table.comparisons:
            if one.format != "vanilla":
                by_variant[one.variant].append(one)
    for group in by_variant.values():
        one, gains = group[0], [each.difference for each in group]
        if len(tables) == 1:
            bars[condition(one)].append(Bar(one.format, one.difference, (one.low, one.high)))
        elif len(group) == len(tables):
            # Tasks can share their items, as FLORES's directions do, so no interval is pooled.
            bars[condition(one)].append(Bar(one.format, fmean(gains), parts=gains))
    if len(tables) == 1:
        scope, spread = f"on {first.task}", "with its 95% interval"
    else:
        scope, spread = f"mean of {len(tables)} tasks", "with a dot for each task"
    axis = f"gain over Vanilla in {first.metric} points, {scope}"
    caption = f"Each format's gain over Vanilla, {spread}. After the paper's Figures 3 and 4."
    if bars:
        yield Chart("gains", first.model, axis, caption, first.is_share, dict(bars))
