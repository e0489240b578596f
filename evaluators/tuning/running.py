"""`tune`: a search on some items, then one comparison on others."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ensprompt_chains import InputError, ModelError
from evaluators.progress import progress_bar
from evaluators.study.engine import Engine
from evaluators.study.entering import file_name
from evaluators.study.reading import Metrics, read_findings
from evaluators.study.running import run_info
from evaluators.study.spec import ModelOptions
from evaluators.study.store import open_store
from evaluators.tasks.benchmarks import BENCHMARKS
from evaluators.tasks.loading import task_from
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import Item, Task, Variant
from evaluators.tuning.candidates import Candidate, Space
from evaluators.tuning.outcome import Search, Tuning
from evaluators.tuning.race import Outcomes, Round, calls_in, race, schedule
from evaluators.tuning.split import FEWEST_ITEMS, Split, split
from evaluators.tuning.trials import Trials

_CONFIRMING_SHARE = 1 / 3
_UNFINISHED = "The search is unfinished. Run the same command to go on."
SMALLEST_BUDGET = 3 * FEWEST_ITEMS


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
    if not isinstance(budget, int) or budget < SMALLEST_BUDGET:
        raise InputError(
            f"The budget is {budget!r}. Give a whole number of calls, at least {SMALLEST_BUDGET}; "
            "1000 is a good start."
        )
    space = Space.of(formats=formats, selectors=selectors, k=k, seeds=seeds)
    options = TaskOptions.of(data=data, cot=cot, **task_options)
    settings = ModelOptions.of(model, **model_options or {})
    parts = split(_tasks(options, space, try_cot=cot is None), options.seed)
    task = parts.tasks[0]
    baseline = space.baseline(task)
    rivals = _rivals(space, parts, baseline)
    rounds, confirming = _divide(budget, len(rivals), parts)
    folder = Path("runs", f"tune-{file_name(task.name)}") if out is None else Path(out)

    with Metrics() as metrics:
        metric_name = metrics.add(task.metric, task.target_language)
        metric = metrics.get(metric_name, task.target_language)
        with (
            closing(Engine(settings)) as engine,
            open_store(folder, to_run=True) as store,
            progress_bar("Searching", calls_in(rounds) + 2 * len(confirming)) as bar,
        ):
            trials = Trials(parts.tasks, store, engine, metric, metric_name, bar.update)
            # Its failures are left out, as counting them would flatter the winner.
            (before,) = trials.enter([baseline], confirming, folder=folder, failing_is_wrong=False)
            cells = trials.enter([one.variant for one in rivals], parts.search)
            run = run_info(f"Tuning {task.name}", {task.name: metric.signature})
            store.add_run(run | {"cells": [before.id], "notes": [_UNFINISHED]})

            tried: set[int] = set()

            def play(field: list[int], positions: range) -> Outcomes:
                tried.update(field)
                return trials.play([cells[index] for index in field], positions)

            winner = rivals[race([one.traits for one in rivals], rounds, play)].variant
            bar.set_description("Confirming")
            (after,) = trials.enter([winner], confirming, folder=folder)
            trials.ask([before, after], range(len(confirming)))

            search = Search.of(
                store,
                winner,
                rounds,
                before,
                after,
                candidates=len(rivals),
                tried=len(tried),
                budget=budget,
            )
            run |= {"cells": [before.id, after.id], "notes": [*search.notes, *engine.notes]}
            store.add_run(run | {"search": search.model_dump()})
            findings = read_findings(store, folder, metrics)
    if not findings.comparisons:
        raise ModelError(f"All of the baseline's calls failed: {findings.tables[0].first_error}")
    return Tuning(**vars(findings))


def _tasks(options: TaskOptions, space: Space, *, try_cot: bool) -> list[Task]:
    """The task as it is given and, if it has worked examples, with CoT as well."""
    task = task_from(options, needs_pool=space.selectors != ("own",) or options.prompt is None)
    is_benchmark = isinstance(options.data, str) and options.data in BENCHMARKS
    if try_cot and (is_benchmark or options.rationale):
        return [task, task_from(options.model_copy(update={"cot": True}))]
    return [task]


def _rivals(space: Space, parts: Split, baseline: Variant) -> list[Candidate]:
    recipes = {task.recipe.cot: task.recipe_for for task in parts.tasks}
    current = recipes[baseline.cot](baseline)
    found = [
        one
        for one in space.candidates(parts.tasks)
        if recipes[one.variant.cot](one.variant) != current
    ]
    if not found:
        raise InputError(
            f"There is nothing to try besides the baseline, with a pool of "
            f"{len(parts.tasks[0].pool)} examples. Name more formats or selectors, or lower k."
        )
    return found


def _divide(budget: int, candidates: int, parts: Split) -> tuple[list[Round], list[Item]]:
    """The search's rounds and the items that confirm. Either gets what the other cannot use."""
    reserved = 2 * min(int(budget * _CONFIRMING_SHARE) // 2, len(parts.confirmation))
    rounds = schedule(candidates, len(parts.search), budget - reserved)
    return rounds, parts.confirmation[: (budget - calls_in(rounds)) // 2]
