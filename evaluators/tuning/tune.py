"""`tune`: a search on some items, then one comparison on others."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ensprompt_chains import InputError, ModelError
from ensprompt_chains.errors import given, validated
from ensprompt_chains.paths import user_path
from evaluators.execution.runner import open_runner
from evaluators.results.findings import Findings
from evaluators.results.tables import Comparison, Result
from evaluators.store.recipes import file_name
from evaluators.store.rows import Search
from evaluators.study.plan import suits_classifier
from evaluators.study.spec import Study, models_from
from evaluators.tasks.benchmarks import names_benchmark
from evaluators.tasks.embeddings import choose_embeddings
from evaluators.tasks.loading import task_from
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import Task, check_names, needs_pool, question_of
from evaluators.tuning.budget import MIN_BUDGET, FitLimits, fit_limits, items_needed
from evaluators.tuning.candidates import EMBEDDING_SELECTORS, Space, Wordings
from evaluators.tuning.contest import Contest
from evaluators.tuning.entrants import Entrants
from evaluators.tuning.split import Split, split

# A larger pool takes many minutes to embed, so there the user must ask for it.
_MAX_EXAMPLES_TO_EMBED = 20_000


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
        """What is advised: the baseline, the challenger or the examples alone."""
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
    instructions: Mapping[str, str] | None = None,
    k: int | Sequence[int] | None = None,
    seeds: Sequence[int] | None = None,
    cot: bool | None = None,
    classifier: bool | None = None,
    margin: float | None = None,
    out: str | os.PathLike[str] | None = None,
    model_options: Mapping[str, Any] | None = None,
    **task_options: Any,
) -> Tuning:
    """Find the best chain in at most `budget` calls, and test it once against the baseline.

    `data` and `task_options` are as for `load_task`; with `prompt=`, that prompt is the baseline.
    `model` may be a list, or a dict by name, as `instructions` is. With no formats or selectors
    named, a label task also tries the classifier. `margin` is as for `compare`, and the other
    options narrow or widen the search.
    Replies and recipes are saved in `out`, by default `runs/tune-TASK`, and a rerun goes on.
    """
    if not isinstance(budget, int) or budget < MIN_BUDGET:
        raise InputError(
            f"The budget is {budget!r}. Give a whole number of calls, at least {MIN_BUDGET}; "
            "1000 is a good start."
        )
    options = TaskOptions.of(tune, data=data, cot=cot, **task_options)
    study = Study.of(
        tasks=[options],
        models=models_from(model, model_options or {}),
        instructions=instructions,
        compare_models=True,
        margin=margin,
    )
    models = {one.label if study.models[1:] else "": one for one in study.models}
    if len(models) < len(study.models):
        raise InputError("Two of the models have the same name. Give them as a dict, by name.")
    choices = given({"formats": formats, "selectors": selectors, "k": k, "seeds": seeds})
    space = validated("The search", Space, choices | {"models": tuple(models)})
    check_names(space.formats, space.selectors)
    wordings = _load_wordings(options, study.instructions, space, try_cot=cot is None)
    parts = split(wordings, options.seed, items_needed(budget), options.limit)
    if selectors is None:
        space = _with_embeddings(space, parts)
    limits, is_narrowed = None, formats is not None or selectors is not None
    by_default = classifier is None and not is_narrowed and suits_classifier(options, parts.first)
    reporting = study.reporting.model_copy(update={"allows_classifier": classifier or by_default})
    if reporting.allows_classifier:
        limits = _fit_limits(budget, len(models), parts, is_required=not by_default)
    contest = Contest(space, parts, Entrants(parts, models), budget, limits)
    folder = Path("runs", f"tune-{file_name(parts.first.name)}") if out is None else user_path(out)
    with open_runner(folder, [parts.first]) as runner:
        findings, scored = runner.conclude(contest.run(runner, reporting))
    if not findings.comparisons:
        error = scored[0].first_error or scored[1].first_error
        raise ModelError(
            "The service failed on every item that was to confirm. Run it again to go on; the "
            f"replies are kept. The first failure: {error}"
        )
    return Tuning(**vars(findings))


def _load_wordings(
    options: TaskOptions, instructions: Mapping[str, str], space: Space, *, try_cot: bool
) -> Wordings:
    """The task with each instruction and, if it has worked examples, with CoT as well."""
    pooled = needs_pool(space.selectors, has_prompt=options.prompt is not None)
    cots = [False, True] if try_cot and (names_benchmark(options) or options.rationale) else [False]
    if options.halve is None and not isinstance(options.data, Task):
        options = options.model_copy(update={"halve": True})  # No item may be another's example.
    tasks = {}
    for name, cot in product(instructions or [""], cots):
        changes = given({"instruction": instructions.get(name), "cot": cot or None})
        task = task_from(options.model_copy(update=changes), needs_pool=pooled)
        tasks[name, task.recipe.cot] = task
    return tasks


def _with_embeddings(space: Space, parts: Split) -> Space:
    """If there is an embedding model, gives it to the tasks and adds its selectors."""
    first = parts.first
    if not 0 < len(first.pool) <= _MAX_EXAMPLES_TO_EMBED:
        return space
    space.choices(parts.tasks)  # Too many are refused before a model is loaded.
    texts = (" ".join(question_of(row, first.input_keys)) for row in first.pool)
    if (name := choose_embeddings(first.selection.embeddings, texts)[0]) is None:
        return space
    for task in parts.tasks.values():
        selection = task.selection.replace(embeddings=name)
        task.recipe = task.recipe.model_copy(update={"selection": selection})
    return space.model_copy(update={"selectors": space.selectors + EMBEDDING_SELECTORS})


def _fit_limits(budget: int, models: int, parts: Split, *, is_required: bool) -> FitLimits | None:
    has_more = len(parts.all_examples[parts.first.recipe.cot]) > len(parts.first.pool)
    instructions = len({name for name, _ in parts.tasks})
    if limits := fit_limits(budget, models, instructions, has_more_examples=has_more):
        return limits
    reason = f"{budget} calls are too few to fit the classifier and search as well."
    if is_required:
        raise InputError(f"{reason} Raise the budget.")
    parts.first.notes.append(f"{reason} It was left out.")
    return None
