"""Runs a study. It is checked whole, and its chains are built, before any weights are loaded."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ensprompt_chains.chains.recipe import Prompt
from ensprompt_chains.errors import InputError, require
from ensprompt_chains.models.registry import backend_named
from evaluators.execution.cells import Cell
from evaluators.execution.dispatch import Executor
from evaluators.execution.runner import open_runner
from evaluators.metrics.named import load_metric
from evaluators.results.findings import Findings
from evaluators.store.recipes import file_name, recipe_name
from evaluators.study.spec import MAX_VARIANTS, ModelOptions, Study
from evaluators.tasks.loading import task_from
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import Task, Variant, check_names, needs_pool
from evaluators.tasks.translation import is_translation

MAX_REPLIES = 50_000_000


class _PlannedTask(NamedTuple):
    """A task, with or without CoT, and every variant's prompt for it."""

    task: Task
    layout: str | None
    variants: list[tuple[Variant, Prompt]]


def run_study(
    study: Study,
    out: str | os.PathLike[str] | None = None,
    *,
    max_calls: int | None = None,
    ray: bool | str = False,
) -> Findings:
    """Run whatever the folder `out` does not hold yet, compare the variants, and write the report.

    `ray` is True to start Ray on this machine, or the address of a cluster.
    """
    if max_calls is not None and max_calls < 0:
        raise InputError(f"max_calls is {max_calls}. Give 0 or more.")
    with placed(study.models, ray) as (models, executor):
        cells = plan(study, models)
        with open_runner(None if out is None else Path(out), [one.task for one in cells]) as runner:
            return runner.run(cells, title=study.title, max_calls=max_calls, executor=executor)[0]


@contextmanager
def placed(
    models: Sequence[ModelOptions], ray: bool | str
) -> Iterator[tuple[Sequence[ModelOptions], Callable[[Cell], Executor]]]:
    """The models with the device that they will run on, and what runs them."""
    if not ray:
        yield models, Executor
        return
    require("ray", "ray")
    from evaluators.execution import cluster

    def on_workers(model: ModelOptions) -> ModelOptions:
        is_local = isinstance(model.model, str) and backend_named(model.model).is_local
        is_placed = "device_map" in model.options
        return model.with_options(device=cluster.device()) if is_local and not is_placed else model

    with cluster.connect(None if ray is True else ray):
        yield list(map(on_workers, models)), cluster.executor


def plan(study: Study, models: Sequence[ModelOptions]) -> list[Cell]:
    """The study's cells, model by model. `models` are the study's, as they are to be created."""
    check_names(study.formats, study.selectors)
    _refuse_repeats("model", (model.label for model in models))
    planned: dict[tuple[int, bool, str | None], _PlannedTask] = {}
    plans = []
    for model in models:
        tasks = []
        for (number, options), cot in product(enumerate(study.tasks), sorted(study.cot)):
            layout = model.layout if is_translation(options) else None
            if (number, cot, layout) not in planned:
                planned[number, cot, layout] = _plan_task(study, options, cot, layout)
            tasks.append(planned[number, cot, layout])
        _refuse_repeats("task", (one.task.name for one in tasks[:: len(study.cot)]), key=_folder)
        plans.append(tasks)
    _check_size(sum(len(one.task.items) * len(one.variants) for own in plans for one in own))
    return [cell for model, own in zip(models, plans, strict=True) for cell in _cells(model, own)]


def _cells(model: ModelOptions, tasks: Sequence[_PlannedTask]) -> list[Cell]:
    model_for = model.create()
    return [
        Cell(
            task,
            variant.name,
            variant.recipe.chain(template, model_for(variant.recipe.max_tokens)),
            model.label,
            model.concurrency,
            variant,
            recipe_name(task.name, layout, f"{variant.name}-seed{variant.recipe.seed}"),
        )
        for task, layout, variants in tasks
        for variant, template in variants
    ]


def _check_size(replies: int) -> None:
    if replies > MAX_REPLIES:
        raise InputError(
            f"The study has at least {replies:,} replies, and {MAX_REPLIES:,} is the most. "
            "Split it, or set `limit`."
        )


def _plan_task(study: Study, options: TaskOptions, cot: bool, layout: str | None) -> _PlannedTask:
    changes = {name: value for name, value in {"cot": cot, "layout": layout}.items() if value}
    pooled = needs_pool(study.selectors, has_prompt=options.prompt is not None)
    task = task_from(options.model_copy(update=changes), needs_pool=pooled)
    load_metric(task.metric, language=task.target_language)  # A wrong name fails now.
    selectors = task.with_baseline(study.selectors or task.selectors)
    formats = dict.fromkeys(["vanilla", *study.formats])
    if (count := len(selectors) * len(formats) * len(study.seeds) * len(study.cot)) > MAX_VARIANTS:
        raise InputError(
            f"Formats, selectors, CoT and seeds make {count:,} variants of {task.name}, and "
            f"{MAX_VARIANTS:,} is the most. Split the study."
        )
    _check_size(count * len(task.items))
    variants = [
        task.variant(format, selector, k=study.k, seed=seed)
        for selector, format, seed in product(selectors, formats, study.seeds)
    ]
    return _PlannedTask(task, layout, [(one, task.template(one)) for one in variants])


def _folder(task: str) -> str:
    return file_name(task).casefold()


def _refuse_repeats(what: str, names: Iterable[str], key: Callable[[str], str] = str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.get(key(name))) is not None:
            called = (
                repr(name) if other == name else f"{other!r} and {name!r}, too alike for folders"
            )
            raise InputError(f"Two {what}s are called {called}. Give each its own `name`.")
        seen[key(name)] = name
