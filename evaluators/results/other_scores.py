"""The scores that stand beside a table's own and decide nothing, and the scores of each field."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ensprompt_chains import AnswerKind
from evaluators.metrics.base import Metric, Prediction
from evaluators.metrics.overlap import PartScore, part_scores
from evaluators.results.scoring import ScoredCell, with_worst_scores
from evaluators.results.tables import Result, Table
from evaluators.store.rows import StoredCell

#: A metric, and how to score a cell by it.
Scoring = tuple[Metric, Callable[[StoredCell], ScoredCell]]

#: What each kind of answer is always scored by.
DEFAULT_METRICS: Mapping[AnswerKind | None, Sequence[str]] = {
    "object": ("accuracy", "field_f1"),
    "tool_calls": ("accuracy", "field_f1"),
    "label_set": ("accuracy", "micro_f1", "macro_f1"),
    "rating": ("accuracy", "mae"),
}


def with_other_scores(table: Table, scorings: Mapping[str, Scoring]) -> Table:
    """The table with each metric's scores, on the same items as its own."""
    if not scorings:
        return table
    shared, seeds = table.outcomes.shared, table.outcomes.cells
    cells = [one.cell for name in table.outcomes.statistics for one in seeds[name]]
    scores: dict[str, dict[str, float]] = {name: {} for name in seeds}
    # A user's function is given a chain's own objects, and a built-in metric the canonical answers.
    read = {one.cell.id: one for group in seeds.values() for one in group}
    for title, (metric, score) in scorings.items() if cells else ():
        scored = {cell.id: score(cell) for cell in cells}
        floored = with_worst_scores([one.statistics for one in scored.values()])
        rows = dict(zip(scored, floored, strict=True))
        for name in table.outcomes.statistics:
            totals = np.mean([rows[one.cell.id][shared].sum(0) for one in seeds[name]], axis=0)
            scores[name][title] = float(metric.aggregate(totals, len(shared)))
        read |= {} if metric.takes_objects else scored

    def extended(result: Result) -> Result:
        own = [read[cell] for cell in result.cells] if result.n else []
        other_scores = result.other_scores | scores[result.name]
        return replace(result, other_scores=other_scores, by_field=_by_field(own, table))

    return replace(
        table,
        results=list(map(extended, table.results)),
        references=list(map(extended, table.references)),
        other_metrics={title: metric.is_share for title, (metric, _) in scorings.items()},
    )


def _by_field(seeds: Sequence[ScoredCell], table: Table) -> list[PartScore]:
    return part_scores(
        Prediction("", one.answers[i], table.outcomes.items[i].accepted, one.cell.task.kind)
        for one in seeds
        if one.cell.task.kind in ("object", "tool_calls", "label_set")
        for i in table.outcomes.shared
    )
