"""A study's cells. It is checked whole, and its chains are built, before any weights load."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import product
from typing import NamedTuple

from ensprompt_chains.chains.recipe import Prompt
from ensprompt_chains.errors import InputError
from evaluators.execution.cells import Cell, chain_cell
from evaluators.execution.fitted import (
    can_classify,
    classifier_cell,
    classifier_variant,
    reference_cells,
)
from evaluators.importing import import_object
from evaluators.metrics.named import load_metric
from evaluators.store.recipes import file_name, recipe_name
from evaluators.study.spec import MAX_VARIANTS, ModelOptions, Study
from evaluators.tasks.loading import task_for
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import Task, Variant, check_names, needs_pool
from evaluators.tasks.translation import is_translation

MAX_REPLIES = 50_000_000
# Under a `limit`, a classifier that was not asked for costs about what the default prompts do.
_FITTING_CALLS_PER_ITEM = 5


class _PlannedTask(NamedTuple):
    """A task with one instruction, with or without CoT, and every variant's prompt for it."""

    task: Task
    layout: str | None
    variants: list[tuple[Variant, Prompt]]
    classifier: Variant | None
    #: The most calls for all of a model's fits of that classifier.
    fitting_budget: int | None = None


def plan(study: Study, models: Sequence[ModelOptions]) -> list[Cell]:
    """The chains, each model's variants, and last the reference rows.

    `models` are the study's, as they are to be created.
    """
    check_names(study.formats or (), study.selectors)
    _refuse_repeats("model", (model.label for model in models))
    planned = cache(partial(_plan_task, study))
    forms = list(product(study.instructions or [""], sorted(study.cot)))
    plans = [
        [
            planned(number, *form, layout if is_translation(options) else None)
            for (number, options), form in product(enumerate(study.tasks), forms)
        ]
        for layout in [model.layout for model in models] or [None]
    ]
    tasks = [one.task for one in plans[0][:: len(forms)]]
    _refuse_repeats("task", (one.name for one in tasks), key=_folder)
    _check_size(sum(len(one.task.items) * len(one.variants) for own in plans for one in own))
    classified = {one.task.name for one in plans[0] if one.classifier}
    return [
        *(
            chain_cell(task, name, import_object(chain) if isinstance(chain, str) else chain)
            for (name, chain), task in product(study.chains.items(), tasks)
        ),
        *(cell for model, own in zip(models, plans, strict=False) for cell in _cells(model, own)),
        *(
            cell
            for task in tasks
            for cell in reference_cells(task, beside_classifier=task.name in classified)
        ),
    ]


def _cells(model: ModelOptions, tasks: Sequence[_PlannedTask]) -> list[Cell]:
    model_for = model.create()
    prompts = [
        Cell(
            task,
            variant.name,
            variant.recipe.chain(template, model_for(variant.recipe.max_tokens)),
            model.label,
            model.concurrency,
            variant,
            recipe_name(task.name, layout, f"{variant.name}-seed{variant.recipe.seed}"),
        )
        for task, layout, variants, *_ in tasks
        for variant, template in variants
    ]
    return prompts + [
        classifier_cell(
            one.task, one.classifier, model_for(None), model.label, model.concurrency
        ).within_budget(one.fitting_budget)
        for one in tasks
        if one.classifier
    ]


def _plan_task(
    study: Study, number: int, instruction: str, cot: bool, layout: str | None
) -> _PlannedTask:
    options = study.tasks[number]
    changes = {"cot": cot, "layout": layout, "instruction": study.instructions.get(instruction)}
    pooled = needs_pool(study.selectors, has_prompt=options.prompt is not None)
    task = task_for(
        [*study.chains.values(), *(one.model for one in study.models)],
        options.model_copy(update={name: value for name, value in changes.items() if value}),
        needs_pool=pooled if study.models else options.examples is not None,
    )
    if not study.models:
        return _PlannedTask(task, layout, [], None)

    first, *others = (load_metric(one) for one in (task.metric, *task.other_metrics))
    for other in others:
        if other.needs_probabilities and not first.needs_probabilities:
            raise InputError(f"{other.name} changes how the model is asked. Name it first.")

    def named(variant: Variant) -> Variant:
        name = f"{instruction}/{variant.name}" if instruction else variant.name
        return variant._replace(name=name, instruction=instruction)

    prompts = [(named(one), task.template(one)) for one in _variants(study, task)]
    classifier = budget = None
    if _tries_classifier(study, options, task):
        classifier = named(classifier_variant(task, seed=study.seeds[0]))
        if study.classifier == "auto" and options.limit:
            budget = _FITTING_CALLS_PER_ITEM * options.limit
    return _PlannedTask(task, layout, prompts, classifier, budget)


def _variants(study: Study, task: Task) -> list[Variant]:
    """Those that compare instructions keep all else the same, unless more is asked for."""
    usual = task.selectors[-1:] if study.instructions else task.selectors
    selectors = task.with_baseline(study.selectors or usual)
    others = ["err"] * (not study.instructions) if study.formats is None else study.formats
    formats = dict.fromkeys(["vanilla", *others])
    count = len(selectors) * len(formats) * len(study.k) * len(study.seeds)
    if (every := count * len(study.cot) * max(len(study.instructions), 1)) > MAX_VARIANTS:
        raise InputError(
            f"The study makes {every:,} variants of {task.name}, and {MAX_VARIANTS:,} is the most. "
            "Split it."
        )
    _check_size(every * len(task.items))
    variants = []
    for selector in selectors:
        sizes = study.k if task.source(selector).takes_k else study.k[:1]
        for k, format, seed in product(sizes, formats, study.seeds):
            one = task.variant(format, selector, k=k, seed=seed)
            variants.append(one._replace(name=f"{one.name}/k{k}") if sizes[1:] else one)
    return variants


def _tries_classifier(study: Study, options: TaskOptions, task: Task) -> bool:
    if study.classifier != "auto":
        return study.classifier and not (task.recipe.cot and False in study.cot)
    return not task.is_benchmark and suits_classifier(options, task)


def suits_classifier(options: TaskOptions, task: Task) -> bool:
    """A user's own prompt and metric are written for text, which a decision would not replace."""
    return options.prompt is None and task.has_built_in_metrics and can_classify(task)


def _check_size(replies: int) -> None:
    if replies > MAX_REPLIES:
        raise InputError(
            f"The study has at least {replies:,} replies, and {MAX_REPLIES:,} is the most. "
            "Split it, or set `limit`."
        )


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
