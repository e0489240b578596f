"""Takes cells from their prompts to stored replies, findings and a report."""

import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import uuid4

from ensprompt_chains import ModelError
from ensprompt_chains.concurrency import map_concurrently
from ensprompt_chains.errors import ModelUnavailableError
from evaluators.execution.cells import TURN, Cell, in_turns
from evaluators.execution.dispatch import Dispatcher, Executor, Work
from evaluators.execution.order import run_in_order
from evaluators.execution.preview import before_spending
from evaluators.metrics.named import Metrics
from evaluators.results.findings import Findings, read_findings
from evaluators.results.scoring import ScoredCell, Scorer
from evaluators.store.database import Store, open_store
from evaluators.store.keys import ModelKeys, digest_of_rows, to_json
from evaluators.store.recipes import RecipeFiles
from evaluators.store.rows import CellRow, ParserRow, Reporting, RunRow, Search, TaskRow, VariantRow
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
            name: [metrics.add(m, one.target_language) for m in (one.metric, *one.other_metrics)]
            for name, one in by_name.items()
        }
        with open_store(folder, to_run=True) as store:
            try:
                yield Runner(store, folder, metrics, names)
            except ModelUnavailableError as error:
                if folder is None:
                    raise
                raise ModelUnavailableError(
                    f"{error}\nRun it again to go on; any replies so far are kept in {folder}."
                ) from None


class Runner:
    """`run` does it all. A search, which chooses its calls as it goes, uses the steps."""

    def __init__(
        self,
        store: Store,
        folder: Path | None,
        metrics: Metrics,
        metric_names: dict[str, list[str]],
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
        reporting: Reporting | None = None,
        max_calls: int | None = None,
        executor: Callable[[Cell], Executor] = Executor,
    ) -> tuple[Findings, list[ScoredCell]]:
        """Make whichever of the cells' calls the store lacks, model by model, and score them."""
        stages = [list(own) for _, own in groupby(cells, lambda one: (one.model_name, type(one)))]
        executors = [executor(own[0]) for own in stages]
        self.add(cells)
        run = self.record(title, cells, reporting=reporting)
        # A small budget is spread over the variants, or nothing could be compared.
        turn = TURN if max_calls is None else min(TURN, max_calls // len(stages[0]) or 1)
        with progress_bar("", sum(len(cell.task.items) for cell in cells)) as bar:
            dispatchers = [
                self.dispatcher(one, in_turns(own, turn), bar.update)
                for one, own in zip(executors, stages, strict=True)
            ]
            if max_calls != 0 and any(one.has_work() for one in dispatchers):
                for line in before_spending(cells, run.reporting):
                    bar.write(line, file=sys.stderr)
            notes = run_in_order(dispatchers, max_calls, bar.set_description)
        for cell in cells:
            self.finish(cell, range(len(cell.task.items)))
        return self.conclude(run, notes)

    def add(self, cells: Sequence[Cell]) -> None:
        """Add cells to the store, and save their recipes."""
        for cell in cells:
            cell.model_id = self.store.add_model(cell.key(self._keys))
            cell.id = self.store.add_cell(self._task_id(cell.task), cell.model_id, self._row(cell))

    def record(
        self,
        title: str,
        cells: Sequence[Cell],
        notes: Sequence[str] = (),
        search: Search | None = None,
        reporting: Reporting | None = None,
    ) -> RunRow:
        """Store which cells a report shows."""
        installed = {
            one.name.lower().replace("_", "-"): one.version
            for name in _PACKAGES
            for one in metadata.distributions(name=name)
        }
        models = {cell.model_name: cell for cell in cells if not cell.is_reference}.values()
        run = RunRow(
            title=title,
            started=self._started,
            versions={"python": platform.python_version(), **installed},
            signatures={cell.task.name: self.scorer(cell.task).metric.signature for cell in cells},
            other_metrics={task: names[1:] for task, names in self._metric_names.items()},
            cells=[cell.id for cell in cells],
            notes=[*notes, *filter(None, map(self._note_on_model, models))],
            search=search,
            reporting=reporting or Reporting(),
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
        name = self._metric_names[task.name][0]
        metric = self._metrics.get(name, task.target_language)
        return Scorer(self.store, metric, name, objects=self._objects)

    def read(self, run: RunRow, notes: Sequence[str] = ()) -> tuple[Findings, list[ScoredCell]]:
        """Score and compare."""
        return read_findings(
            self.store, run, self.folder, self._metrics, objects=self._objects, notes=notes
        )

    def conclude(self, run: RunRow, notes: Sequence[str] = ()) -> tuple[Findings, list[ScoredCell]]:
        """Score and compare, and write the report."""
        findings, scored = self.read(run, notes)
        variants = [one for one in scored if not one.cell.row.is_reference]
        error = next(filter(None, (one.first_error for one in variants)), None)
        if error and not any(one.has_replies for one in variants):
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
                answer_column=task.answer_column,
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
            metric=self._metric_names[cell.task.name][0],
            parser=ParserRow(**cell.parser.model_dump()),
            is_reference=cell.is_reference,
            has_steps_after=cell.after is not None,
            own_labels=cell.own_labels,
            # Code may have changed unseen, and earlier results must stay.
            revision="" if cell.is_reference else uuid4().hex,
        )
        if (variant := cell.variant) is None:
            return row
        recipe = variant.recipe
        is_data = not recipe.needs_prompt and not cell.has_own_steps
        saved = cell.save_recipe(self._recipes)
        described = {
            "variant": VariantRow(
                name=cell.name,
                selector=variant.selector,
                instruction=variant.instruction,
                k=recipe.selection.k if recipe.selection else None,
                **recipe.model_dump(include={"format", "cot", "seed"}),
            ),
            "recipe": recipe.model_dump(mode="json"),
            "recipe_file": cell.shipped_as or saved,
            "calls_to_fit": cell.calls_to_fit,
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
