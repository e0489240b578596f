"""Checks a whole study, and builds its prompts, before any model is loaded."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any, NamedTuple

from langchain_core.prompts import BasePromptTemplate

from ensprompt_chains import FORMATS, InputError, Recipe, Selection
from ensprompt_chains.errors import look_up
from evaluators.study.entering import file_name
from evaluators.study.spec import MAX_VARIANTS, Study
from evaluators.tasks.loading import task_from
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import Task, Variant
from evaluators.tasks.translation import is_translation

MAX_REPLIES = 50_000_000


class PlannedTask(NamedTuple):
    """A task, with or without CoT, and every variant's prompt for it."""

    task: Task
    layout: str | None
    variants: list[tuple[Variant, Recipe, BasePromptTemplate[Any]]]


def plan(study: Study) -> list[list[PlannedTask]]:
    """What each of the study's models is to do."""
    for name in study.formats:
        look_up("format", name, FORMATS)
    for name in study.selectors:
        Selection().replace(selector=name)
    count = len({"vanilla", *study.formats}) * max(len(study.selectors), 1) * len(study.seeds)
    if count > MAX_VARIANTS:
        raise InputError(
            f"Formats, selectors and seeds make {count:,} variants of each task, and "
            f"{MAX_VARIANTS:,} is the most. Split the study."
        )
    _refuse_repeats("model", (model.label for model in study.models))
    planned: dict[tuple[int, bool, str | None], PlannedTask] = {}
    plans, replies = [], 0
    for model in study.models:
        tasks = []
        for (number, options), cot in product(enumerate(study.tasks), sorted(study.cot)):
            layout = model.layout if is_translation(options) else None
            if (number, cot, layout) not in planned:
                planned[number, cot, layout] = _plan_task(study, options, cot, layout)
            tasks.append(planned[number, cot, layout])
            replies += len(tasks[-1].task.items) * len(tasks[-1].variants)
        _refuse_repeats("task", (one.task.name for one in tasks[:: len(study.cot)]), key=_folder)
        plans.append(tasks)
    _check_size(replies)
    return plans


def _check_size(replies: int) -> None:
    if replies > MAX_REPLIES:
        raise InputError(
            f"The study has at least {replies:,} replies, and {MAX_REPLIES:,} is the most. "
            "Split it, or set `limit`."
        )


def _plan_task(study: Study, options: TaskOptions, cot: bool, layout: str | None) -> PlannedTask:
    changes = {name: value for name, value in {"cot": cot, "layout": layout}.items() if value}
    selectors = study.selectors
    if options.prompt is not None:
        selectors = tuple(dict.fromkeys(["own", *selectors]))  # Their prompt is the baseline.
    task = task_from(options.model_copy(update=changes), needs_pool=selectors != ("own",))
    formats = dict.fromkeys(["vanilla", *study.formats])
    combinations = list(product(selectors or task.selectors, formats, study.seeds))
    _check_size(len(combinations) * len(task.items))
    variants = []
    for selector, format, seed in combinations:
        variant = Variant(format, selector, study.k, task.recipe.cot, seed)
        recipe = task.recipe_for(variant)
        variants.append((variant, recipe, task.build(recipe)))
    return PlannedTask(task, layout, variants)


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
