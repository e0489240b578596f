"""Reads a store's last run back as findings."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from ensprompt_chains import InputError
from evaluators.metrics.accuracy import ScoreFunction
from evaluators.metrics.base import Array, Metric, Prediction
from evaluators.metrics.named import METRICS, load_metric
from evaluators.study.analysis import tabulate
from evaluators.study.findings import Findings
from evaluators.study.scoring import score_cell
from evaluators.study.store import Store, StoredCell

GivenMetric = str | Metric | ScoreFunction


class Metrics(ExitStack):
    """A run's metrics under their stored names, so that one COMET worker serves every task."""

    def __init__(self) -> None:
        super().__init__()
        self._loaded: dict[tuple[str, str | None], Metric] = {}
        self._custom: dict[str, GivenMetric] = {}

    def add(self, given: GivenMetric, language: str | None) -> str:
        """Make a metric ready, and return the name to store it under."""
        metric = load_metric(given, language=language)
        name = given if isinstance(given, str) else self._name_for(given, metric)
        self._keep(name, language, lambda: metric).prepare()
        return name

    def get(self, name: str, language: str | None) -> Metric:
        if name.startswith("custom:"):
            return self._keep(name, language, lambda: _Gone(name))
        return self._keep(name, language, lambda: load_metric(name, language=language))

    def _name_for(self, given: GivenMetric, metric: Metric) -> str:
        """Two tasks' functions may share a name, as all lambdas do."""
        name = f"custom:{metric.name}"
        while self._custom.setdefault(name, given) is not given:
            name += "'"
        return name

    def _keep(self, name: str, language: str | None, load: Callable[[], Metric]) -> Metric:
        key = name, None if name.lower().startswith(("comet", "custom:")) else language
        if key not in self._loaded:
            self._loaded[key] = self.enter_context(closing(load()))
        return self._loaded[key]


class _Gone(Metric):
    """Stands for a user's function, of which only the scores were stored."""

    def __init__(self, name: str) -> None:
        self.name = name.removeprefix("custom:")

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        raise InputError(
            f"Some replies need scoring by your own metric {self.name!r}. Pass it to "
            f"`load_findings`, or name one of: {', '.join(METRICS)}."
        )


def read_findings(
    store: Store,
    folder: Path | None,
    metrics: Metrics,
    *,
    metric: GivenMetric | None = None,
    notes: Sequence[str] = (),
) -> Findings:
    """Score the last run's replies, by its own metrics or by `metric`, and compare the variants."""
    run = store.last_run()
    cell_ids, notes = run.pop("cells"), [*run.pop("notes", ()), *notes]
    groups: dict[tuple[str, str], list[StoredCell]] = {}
    for cell in map(store.cell, cell_ids):
        groups.setdefault((cell.task["name"], cell.info["model"]), []).append(cell)
    tables = []
    for cells in groups.values():
        language, items = cells[0].task["target_language"], store.items(cells[0].task_id)
        name = cells[0].info["metric"] if metric is None else metrics.add(metric, language)
        measure = metrics.get(name, language)
        signature = (
            run["signatures"][cells[0].task["name"]] if metric is None else measure.signature
        )
        # A user's function may have changed under its name, so only its absence allows reuse.
        reuse = isinstance(measure, _Gone) or not name.startswith("custom:")
        stored_as = name if name.startswith("custom:") else signature
        scored = [score_cell(store, cell, items, measure, stored_as, reuse=reuse) for cell in cells]
        tables.append(tabulate(scored, items, measure, signature, stored_as))
    return Findings(tables, folder, run, notes)
