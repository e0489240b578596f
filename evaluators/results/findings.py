"""What a run found, and how that is read back from the store."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ensprompt_chains import InputError
from evaluators.metrics.base import MetricLike
from evaluators.metrics.named import Metrics, is_custom
from evaluators.results.comparisons import tabulate
from evaluators.results.scoring import ScoredCell, Scorer
from evaluators.results.tables import Comparison, Result, Table
from evaluators.results.text import tables_as_text
from evaluators.store.database import NotBegunError, Store, open_store
from evaluators.store.rows import RunRow, StoredCell


@dataclass(frozen=True)
class Findings:
    """A table for each task and model. Print it to read it."""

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

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": [
                {name: value for name, value in asdict(one).items() if name != "cells"}
                for one in self.results
            ],
            "comparisons": list(map(asdict, self.comparisons)),
            "against_baseline": [
                asdict(one) for table in self.tables for one in table.against_baseline
            ],
        }

    def __str__(self) -> str:
        return tables_as_text(self.tables, self.folder, self.notes)

    __repr__ = __str__


def load_findings(
    folder: str | os.PathLike[str], *, metric: MetricLike | None = None, run: int | None = None
) -> Findings:
    """Read the answers out of a run's stored replies again, and score them. Loads no model.

    `run` counts the folder's runs from 1. By default it is the latest that got any reply.
    """
    with Metrics() as metrics, open_store(Path(folder), to_run=False) as store:
        runs, notes = store.runs(), []
        if not runs:
            raise NotBegunError
        if run is None:
            numbers = range(len(runs), 0, -1)
            answered = (n for n in numbers if any(map(store.has_replies, runs[n - 1].cells)))
            if (run := next(answered, len(runs))) < len(runs):
                notes.append(f"This is run {run} of {len(runs)}. The later ones got no reply.")
        elif not 1 <= run <= len(runs):
            raise InputError(f"There is no run {run} in {folder}. Choose from 1 to {len(runs)}.")
        return read_findings(store, runs[run - 1], Path(folder), metrics, metric, notes=notes)[0]


def read_findings(
    store: Store,
    run: RunRow,
    folder: Path | None,
    metrics: Metrics,
    metric: MetricLike | None = None,
    *,
    objects: Mapping[Any, Any] | None = None,
    notes: Sequence[str] = (),
) -> tuple[Findings, list[ScoredCell]]:
    """Score a run's replies, by its own metrics or by `metric`, and compare the variants."""
    groups: dict[tuple[str, str], list[StoredCell]] = {}
    for cell in map(store.cell, run.cells):
        groups.setdefault((cell.task.name, cell.row.model), []).append(cell)
    tables, every = [], []
    for cells in groups.values():
        task, items = cells[0].task, store.items(cells[0].task_id)
        name = cells[0].row.metric if metric is None else metrics.add(metric, task.target_language)
        scorer = Scorer(store, metrics.get(name, task.target_language), name, objects or {})
        signature = run.signatures[task.name] if metric is None else scorer.metric.signature
        stored_as = name if is_custom(name) else signature
        if metric is not None and is_custom(name):  # It may share the name of the run's own.
            stored_as = f"again:{name}"
        scored = [scorer.score(cell, items, stored_as) for cell in cells]
        tables.append(tabulate(scored, items, scorer.metric, signature, stored_as))
        every += scored
    return Findings(tables, run, folder, [*run.notes, *notes]), every
