"""Takes cells from their prompts to stored replies, findings and a report."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from importlib import metadata
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import uuid4

from ensprompt_chains import ModelError
from ensprompt_chains.concurrency import map_concurrently
from evaluators.execution.cells import TURN, Cell, in_turns
from evaluators.execution.dispatch import Dispatcher, Executor, Work
from evaluators.metrics.named import Metrics
from evaluators.results.findings import Findings, read_findings
from evaluators.results.scoring import ScoredCell, Scorer
from evaluators.store.database import Store, open_store
from evaluators.store.keys import ModelKeys, digest_of_rows, to_json
from evaluators.store.recipes import RecipeFiles
from evaluators.store.rows import CellRow, ParserRow, RunRow, Search, TaskRow, VariantRow
from evaluators.tasks.task import Task
from evaluators.terminal import progress_bar

Advance = Callable[[int], object]

_PACKAGES = (
    "ensprompt-chains",
    "langchain-core",
    "langchain-openai",
    "transformers",
    "torch",
    "sacrebleu",
    "spacy",
    "ray",
)


@contextmanager
def open_runner(folder: Path | None, tasks: Sequence[Task]) -> Iterator["Runner"]:
    """A runner on a run folder, or on a temporary store. A faulty metric shows before either."""
    with Metrics() as metrics:
        by_name = {task.name: task for task in tasks}
        names = {
            name: metrics.add(one.metric, one.target_language) for name, one in by_name.items()
        }
        with open_store(folder, to_run=True) as store:
            yield Runner(store, folder, metrics, names)


class Runner:
    """`run` does it all. A search, which chooses its calls as it goes, uses the steps."""

    def __init__(
        self, store: Store, folder: Path | None, metrics: Metrics, metric_names: dict[str, str]
    ) -> None:
        self.store, self.folder = store, folder
        self._metrics, self._metric_names = metrics, metric_names
        self._keys, self._recipes = ModelKeys(), RecipeFiles(folder)
        self._task_ids: dict[int, tuple[Task, bytes]] = {}
        self._objects: dict[Any, Any] = {}
        self._started = datetime.now(UTC).isoformat(timespec="seconds")

    def run(
        self,
        cells: Sequence[Cell],
        *,
        title: str = "",
        max_calls: int | None = None,
        executor: Callable[[Cell], Executor] = Executor,
    ) -> tuple[Findings, list[ScoredCell]]:
        """Make whichever of the cells' calls the store lacks, model by model, and score them."""
        models = [list(own) for _, own in groupby(cells, lambda cell: cell.model_name)]
        executors = [executor(own[0]) for own in models]
        self.add(cells)
        run = self.record(title, cells)
        # A small budget is spread over the variants, or nothing could be compared.
        turn = TURN if max_calls is None else min(TURN, max_calls // len(models[0]) or 1)
        with progress_bar("", sum(len(cell.task.items) for cell in cells)) as bar:
            dispatchers = {
                own[0].model_name: self.dispatcher(one, in_turns(own, turn), bar.update)
                for one, own in zip(executors, models, strict=True)
            }
            notes = _run_in_order(dispatchers, max_calls, bar.set_description)
        for cell in cells:
            self.finish(cell, range(len(cell.task.items)))
        return self.conclude(run, notes)

    def add(self, cells: Sequence[Cell]) -> None:
        """Add cells to the store, and save their recipes."""
        for cell in cells:
            cell.model_id = self.store.add_model(
                self._keys.of(cell.backend.runnable, cell.parser.stop)
            )
            cell.id = self.store.add_cell(self._task_id(cell.task), cell.model_id, self._row(cell))

    def record(
        self,
        title: str,
        cells: Sequence[Cell],
        notes: Sequence[str] = (),
        search: Search | None = None,
    ) -> RunRow:
        """Store which cells a report shows."""
        installed = {
            one.name.lower().replace("_", "-"): one.version
            for name in _PACKAGES
            for one in metadata.distributions(name=name)
        }
        models = {cell.model_name: cell for cell in cells}.values()
        run = RunRow(
            title=title,
            started=self._started,
            versions={"python": platform.python_version(), **installed},
            signatures={cell.task.name: self.scorer(cell.task).metric.signature for cell in cells},
            cells=[cell.id for cell in cells],
            notes=[*notes, *filter(None, map(self._note_on_model, models))],
            search=search,
        )
        self.store.add_run(run)
        return run

    def dispatcher(
        self, executor: Executor, work: Work, advance: Advance, *, retry: bool = True
    ) -> Dispatcher:
        return Dispatcher(
            self.store, executor, work, objects=self._objects, advance=advance, retry=retry
        )

    def finish(self, cell: Cell, positions: range) -> None:
        """Pass the stored replies through the user's steps after the model, if there are any."""
        if cell.after is None:
            return
        for start in range(0, len(positions), TURN):
            trials = self.store.trials(cell.id, positions[start : start + TURN])
            replies = [
                (trial.position, reply)
                for trial in trials
                if trial.call and (reply := self.store.reply(trial.call)) and reply.error is None
            ]
            outcomes = map_concurrently(
                lambda one: cell.run_steps_after(*one), replies, cell.concurrency
            )
            for (position, raw), (done, output) in zip(replies, outcomes, strict=True):
                if output is not None:
                    self._objects[cell.id, position] = output
                fault = "cut_off" if raw.cut_off and done.fault == "unparsed" else done.fault
                stored = done.value or to_json(done.text)
                self.store.finish_trial(cell.id, position, stored, done.error, fault)
            self.store.commit()

    def scorer(self, task: Task) -> Scorer:
        name = self._metric_names[task.name]
        metric = self._metrics.get(name, task.target_language)
        return Scorer(self.store, metric, name, objects=self._objects)

    def conclude(self, run: RunRow, notes: Sequence[str] = ()) -> tuple[Findings, list[ScoredCell]]:
        """Score and compare, and write the report."""
        findings, scored = read_findings(
            self.store, run, self.folder, self._metrics, objects=self._objects, notes=notes
        )
        error = next(filter(None, (one.first_error for one in scored)), None)
        if error and not any(one.has_replies for one in scored):
            raise ModelError(f"All calls failed. The first: {error}")
        if self.folder is not None:
            from evaluators.report.page import write_report  # matplotlib is slow to import.

            write_report(findings)
        return findings, scored

    def _task_id(self, task: Task) -> bytes:
        if id(task) not in self._task_ids:
            row = TaskRow(
                name=task.name,
                size=len(task.items),
                kind=task.kind,
                labels=task.labels,
                answer_field=task.answer_field,
                input_keys=task.input_keys,
                target_language=task.target_language,
                notes=task.notes,
                items_digest=digest_of_rows(task.items),
                pool_digest=self._recipes.digest(task.pool),
            )
            self._task_ids[id(task)] = task, self.store.add_task(row, task.items)
        return self._task_ids[id(task)][1]

    def _row(self, cell: Cell) -> CellRow:
        row = CellRow(
            variant=VariantRow(name=cell.name),
            model=cell.model_name,
            metric=self._metric_names[cell.task.name],
            parser=ParserRow(**cell.parser.model_dump()),
            has_steps_after=cell.after is not None,
            revision=uuid4().hex,  # Code may have changed unseen, and earlier results must stay.
        )
        if (variant := cell.variant) is None:
            return row
        recipe = variant.recipe
        is_data = not recipe.needs_prompt and not cell.has_own_steps
        described = {
            "variant": VariantRow(
                name=cell.name,
                selector=variant.selector,
                k=recipe.selection.k if recipe.selection else None,
                **recipe.model_dump(include={"format", "cot", "seed"}),
            ),
            "recipe": recipe.model_dump(mode="json"),
            "recipe_file": cell.recipe_name and self._recipes.save(variant, cell.recipe_name),
            "needs_prompt": recipe.needs_prompt,
            "revision": self._recipes.digest(variant.examples) if is_data else row.revision,
        }
        return row.model_copy(update=described)

    def _note_on_model(self, cell: Cell) -> str | None:
        if not self._keys.of(cell.backend.runnable).is_known:
            note = (
                f"{cell.model_name} is arbitrary code, so a later run does not reuse its replies."
            )
            return note if self.folder else None
        if cell.backend.samples:
            return (
                f"{cell.model_name} does not decode greedily, so another run may score otherwise."
            )
        return None


def _run_in_order(
    dispatchers: dict[str, Dispatcher], max_calls: int | None, announce: Callable[[str], object]
) -> list[str]:
    """Run the models one after another, and say why any work was left undone."""

    def calls_left() -> int | None:
        made = sum(one.calls for one in dispatchers.values())
        return None if max_calls is None else max_calls - made

    needed = {name: one for name, one in dispatchers.items() if one.has_work() and max_calls != 0}
    for one in needed.values():
        one.executor.backend.check_connection()
    # Only a call shows a bad key, name or quota, so a later model's first call comes early.
    for one in list(needed.values())[1:]:
        if not one.executor.backend.is_local and calls_left() != 0:
            one.run(1)
    for name, one in needed.items():
        announce(name)
        with closing(one.executor):
            one.run(calls_left())
    notes = [
        f"The run left {name} after many failed calls in a row."
        for name, one in dispatchers.items()
        if one.gave_up
    ]
    if any(one.has_work() and not one.gave_up for one in dispatchers.values()):
        notes.append("The run stopped at its limit of calls. Run it again to go on.")
    return notes
