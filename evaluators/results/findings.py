"""What a run found, and how that is read back from the store."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ensprompt_chains.errors import InputError, listed, require
from ensprompt_chains.paths import user_path
from evaluators.metrics.base import MetricLike
from evaluators.metrics.named import Metrics, is_custom
from evaluators.results.comparisons import tabulate
from evaluators.results.display import as_html, as_text, blocks
from evaluators.results.items import item_rows
from evaluators.results.means import over_tasks
from evaluators.results.other_scores import DEFAULT_METRICS, Scoring, with_other_scores
from evaluators.results.scoring import ScoredCell, Scorer
from evaluators.results.tables import Comparison, MeanGain, Result, Table
from evaluators.store.database import NotBegunError, Store, open_store
from evaluators.store.rows import Reporting, RunRow, StoredCell
from evaluators.tasks.task import Item

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Findings:
    """A table for each task, or for each task and model. Print it to read it."""

    tables: list[Table]
    #: The title, start time and package versions.
    run: RunRow
    folder: Path | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        return [result for table in self.tables for result in table.results]

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for table in self.tables for comparison in table.comparisons]

    @property
    def references(self) -> list[Result]:
        """What the label tasks score with no model."""
        return [*{(one.task, one.name): one for t in self.tables for one in t.references}.values()]

    @cached_property
    def mean_gains(self) -> list[MeanGain]:
        """Each comparison's mean over the tasks that have the same variants and metric."""
        return over_tasks(self.tables)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each item, variant and seed."""
        require("eval", "pandas")
        import pandas

        return pandas.DataFrame(row for table in self.tables for row in item_rows(table))

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": list(map(_as_dict, self.results)),
            "references": list(map(_as_dict, self.references)),
            "comparisons": list(map(asdict, self.comparisons)),
            "against_baseline": [
                asdict(one) for table in self.tables for one in table.against_baseline
            ],
            "mean_gains": list(map(asdict, self.mean_gains)),
            "advice": [
                {"task": table.task, "model": table.model, **asdict(table.advice)}
                | {"cheapest": table.cheapest and asdict(table.cheapest)}
                for table in self.tables
                if table.advice
            ],
        }

    def __str__(self) -> str:
        return as_text(blocks(self.tables, self.mean_gains, self.folder, self.notes))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(blocks(self.tables, self.mean_gains, self.folder, self.notes))


def _as_dict(result: Result) -> dict[str, Any]:
    return {name: value for name, value in asdict(result).items() if name != "cells"}


def load_findings(
    folder: str | os.PathLike[str],
    *,
    metric: MetricLike | Sequence[MetricLike] | None = None,
    run: int | None = None,
) -> Findings:
    """Read the answers out of a run's stored replies again, and score them. Loads no model.

    `run` counts the folder's runs from 1. By default it is the latest that got any reply.
    """
    folder = user_path(folder)
    with Metrics() as metrics, open_store(folder, to_run=False) as store:
        runs, notes = store.runs(), []
        if not runs:
            raise NotBegunError
        if run is None:
            numbers = range(len(runs), 0, -1)
            answered = (n for n in numbers if _has_replies(store, runs[n - 1]))
            if (run := next(answered, len(runs))) < len(runs):
                notes.append(f"This is run {run} of {len(runs)}. The later ones got no reply.")
        elif not 1 <= run <= len(runs):
            raise InputError(f"There is no run {run} in {folder}. Choose from 1 to {len(runs)}.")
        return read_findings(store, runs[run - 1], folder, metrics, metric, notes=notes)[0]


def _has_replies(store: Store, run: RunRow) -> bool:
    return any(store.has_replies(one) and not store.cell(one).row.is_reference for one in run.cells)


def read_findings(
    store: Store,
    run: RunRow,
    folder: Path | None,
    metrics: Metrics,
    metric: MetricLike | Sequence[MetricLike] | None = None,
    *,
    objects: Mapping[Any, Any] | None = None,
    notes: Sequence[str] = (),
) -> tuple[Findings, list[ScoredCell]]:
    """Score a run's replies, by its own metrics or by `metric`, and compare the variants."""
    by_task: dict[str, list[StoredCell]] = {}
    for cell in map(store.cell, run.cells):
        by_task.setdefault(cell.task.name, []).append(cell)
    tables, every = [], []
    asked = listed(metric)
    for cells in by_task.values():
        task, items = cells[0].task, store.items(cells[0].task_id)
        names = [metrics.add(one, task.target_language) for one in asked]
        name, *others = names or [cells[0].row.metric, *run.other_metrics.get(task.name, ())]
        scorer = Scorer(store, metrics.get(name, task.target_language), name, objects or {})
        signature = scorer.metric.signature if asked else run.signatures[task.name]
        # A function that is given again may share the name of the run's own.
        again = "again:" * bool(asked)
        stored_as = again + name if is_custom(name) else signature
        scored = [scorer.score(cell, items, stored_as) for cell in cells]
        beside = {
            other.removeprefix("custom:"): _scoring(
                replace(scorer, metric=metrics.get(other, task.target_language), name=other),
                items,
                again,
            )
            for other in (*others, *DEFAULT_METRICS.get(task.kind, ()))
            if other != name
        }
        tables += [
            with_other_scores(
                tabulate(group, items, scorer.metric, signature, stored_as, run.reporting), beside
            )
            for group in _by_table(scored, run.reporting)
        ]
        every += scored
    models = list(dict.fromkeys(table.model for table in tables))
    tables.sort(key=lambda table: models.index(table.model))
    tables = [replace(table, search=run.search) for table in tables]
    return Findings(tables, run, folder, [*run.notes, *notes]), every


def _scoring(scorer: Scorer, items: Sequence[Item], prefix: str) -> Scoring:
    stored_as = prefix + scorer.name if is_custom(scorer.name) else scorer.metric.signature
    return scorer.metric, lambda cell: scorer.score(cell, items, stored_as)


def _by_table(cells: Sequence[ScoredCell], reporting: Reporting) -> list[list[ScoredCell]]:
    """One task's cells. Each table gets the reference rows."""
    groups: dict[str, list[ScoredCell]] = {}
    for one in cells:
        if not one.cell.row.is_reference:
            groups.setdefault("" if reporting.compare_models else one.cell.row.model, []).append(
                one
            )
    references = [one for one in cells if one.cell.row.is_reference]
    return [[*group, *references] for group in groups.values()]
