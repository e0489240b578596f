"""`tune`: a search on some items, then one comparison on others."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ensprompt_chains import InputError, ModelError
from ensprompt_chains.errors import given, validated
from evaluators.execution.cells import Cell
from evaluators.execution.dispatch import Executor
from evaluators.execution.runner import open_runner
from evaluators.results.findings import Findings
from evaluators.results.tables import Comparison, Result
from evaluators.store.recipes import file_name, recipe_name
from evaluators.store.rows import Search
from evaluators.study.spec import ModelOptions
from evaluators.tasks.benchmarks import BENCHMARKS
from evaluators.tasks.loading import task_from
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import Item, Task, Variant, check_names, needs_pool
from evaluators.terminal import progress_bar
from evaluators.tuning.candidates import Candidate, Space
from evaluators.tuning.race import Outcomes, Round, Rounds, calls_in, race, schedule
from evaluators.tuning.split import MIN_ITEMS, Split, split

_CONFIRMING_SHARE = 1 / 3
_UNFINISHED = "The search is unfinished. Run the same command to go on."
MIN_BUDGET = 3 * MIN_ITEMS


@dataclass(frozen=True, repr=False)
class Tuning(Findings):
    """Findings with one table: the baseline and the search's winner, on the confirmation items."""

    folder: Path = Path()

    @property
    def search(self) -> Search:
        assert self.run.search is not None
        return self.run.search

    @property
    def baseline(self) -> Result:
        return self.results[0]

    @property
    def challenger(self) -> Result:
        """The search's winner."""
        return self.results[1]

    @property
    def gain(self) -> Comparison:
        """The challenger against the baseline."""
        return self.comparisons[0]

    @property
    def chosen(self) -> Result:
        """The challenger if it was shown to be better, and else the baseline."""
        return self.tables[0].winner

    @property
    def recipe(self) -> Path:
        """The chosen chain's file, for `load_chain`."""
        return self.folder / str(self.chosen.recipe)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"search": self.search.model_dump(), "recipe": str(self.recipe)}


def tune(
    data: Any,
    model: Any,
    *,
    budget: int,
    formats: Sequence[str] | None = None,
    selectors: Sequence[str] | None = None,
    k: int | Sequence[int] | None = None,
    seeds: Sequence[int] | None = None,
    cot: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    model_options: Mapping[str, Any] | None = None,
    **task_options: Any,
) -> Tuning:
    """Find the best prompt in at most `budget` calls, and test it once against the baseline.

    `data` and `task_options` are as for `load_task`; with `prompt=`, that prompt is the baseline.
    The other options narrow or widen the search. Replies and recipes are saved in `out`, by
    default `runs/tune-TASK`, and a rerun goes on from there.
    """
    if not isinstance(budget, int) or budget < MIN_BUDGET:
        raise InputError(
            f"The budget is {budget!r}. Give a whole number of calls, at least {MIN_BUDGET}; "
            "1000 is a good start."
        )
    choices = given({"formats": formats, "selectors": selectors, "k": k, "seeds": seeds})
    space = validated("The search", Space, choices)
    check_names(space.formats, space.selectors)
    options = TaskOptions.of(data=data, cot=cot, **task_options)
    settings = ModelOptions.of(model, **model_options or {})
    parts = split(_tasks(options, space, try_cot=cot is None), options.seed)
    task = parts.tasks[0]
    baseline = space.baseline(task)
    challengers = _challengers(space, parts, baseline)
    rounds, confirming = _divide(budget, len(challengers), parts)
    folder = Path("runs", f"tune-{file_name(task.name)}") if out is None else Path(out)
    title, model_for = f"Tuning {task.name}", settings.create()
    searched, confirmed = (
        {one.recipe.cot: one.with_items(items) for one in parts.tasks}
        for items in (parts.search, confirming)
    )

    def cell(variant: Variant, tasks: Mapping[bool, Task], saved_as: str | None = None) -> Cell:
        own, recipe = tasks[variant.recipe.cot], variant.recipe
        chain = recipe.chain(own.template(variant), model_for(recipe.max_tokens))
        path = saved_as and recipe_name(task.name, None, saved_as)
        return Cell(own, variant.name, chain, settings.label, settings.concurrency, variant, path)

    before = cell(baseline, confirmed, f"{baseline.name}-seed{baseline.recipe.seed}")
    cells, tried = [cell(one.variant, searched) for one in challengers], set[int]()
    with (
        open_runner(folder, [task]) as runner,
        closing(Executor(before)) as executor,
        progress_bar("Searching", calls_in(rounds) + 2 * len(confirming)) as bar,
    ):
        runner.add([before, *cells])
        runner.record(title, [before], [_UNFINISHED])
        playing = Rounds(runner, executor, bar.update)

        def play(running: list[int], positions: range) -> Outcomes:
            tried.update(running)
            return playing.play([cells[index] for index in running], positions)

        winner = challengers[race([one.traits for one in challengers], rounds, play)].variant
        bar.set_description("Confirming")
        runner.add([after := cell(winner, confirmed, winner.name)])
        playing.ask([before, after], range(len(confirming)))

        earlier = {run.search.winner for run in runner.store.runs() if run.search}
        search = Search(
            winner=winner.name,
            recipe=str(runner.store.cell(after.id).row.recipe_file),
            rounds=[(one.candidates, len(one.positions)) for one in rounds],
            candidates=len(challengers),
            tried=len(tried),
            budget=budget,
            calls=calls_in(rounds) + 2 * len(confirming),
            confirmation_items=len(confirming),
            earlier_winners=len(earlier - {winner.name}),
        )
        run = runner.record(title, [before, after], _notes(search), search)
        findings, scored = runner.conclude(run)
    if not findings.comparisons:
        error = scored[0].first_error or scored[1].first_error
        raise ModelError(f"The service failed on every item that was to confirm: {error}")
    return Tuning(**vars(findings))


def _tasks(options: TaskOptions, space: Space, *, try_cot: bool) -> list[Task]:
    """The task as it is given and, if it has worked examples, with CoT as well."""
    pooled = needs_pool(space.selectors, has_prompt=options.prompt is not None)
    task = task_from(options, needs_pool=pooled)
    is_benchmark = isinstance(options.data, str) and options.data in BENCHMARKS
    if try_cot and (is_benchmark or options.rationale):
        return [task, task_from(options.model_copy(update={"cot": True}))]
    return [task]


def _challengers(space: Space, parts: Split, baseline: Variant) -> list[Candidate]:
    found = [one for one in space.candidates(parts.tasks) if one.variant.recipe != baseline.recipe]
    if not found:
        raise InputError(
            f"There is nothing to try besides the baseline, with a pool of "
            f"{len(parts.tasks[0].pool)} examples. Name more formats or selectors, or lower k."
        )
    return found


def _divide(budget: int, candidates: int, parts: Split) -> tuple[list[Round], list[Item]]:
    """The search's rounds and the items that confirm. Calls that one cannot use go to the other."""
    reserved = 2 * min(int(budget * _CONFIRMING_SHARE) // 2, len(parts.confirmation))
    rounds = schedule(candidates, len(parts.search), budget - reserved)
    return rounds, parts.confirmation[: (budget - calls_in(rounds)) // 2]


def _notes(search: Search) -> list[str]:
    chosen = f"{search.winner} was the only candidate."
    if search.rounds:
        searched = sum(items for _, items in search.rounds)
        tried = f"{search.tried} of {search.candidates} candidates"
        chosen = f"The search tried {tried} on {searched} items, and picked {search.winner}."
    notes = [
        f"{chosen} That challenger met the baseline on {search.confirmation_items} other items, "
        f"and only those are reported. This took {search.calls:,} of {search.budget:,} calls.",
        f"The challenger's recipe is {search.recipe} in the run folder.",
    ]
    if search.earlier_winners:
        notes.append(
            f"Earlier searches in this folder had {search.earlier_winners} other "
            f"winner{'s' * (search.earlier_winners > 1)}. Each gain is fair alone, but the "
            "largest of them is overstated."
        )
    return notes
