"""Makes a candidate's cells: to search, to confirm, and to ship with every example."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import ensure_config, merge_configs, set_config_context

from evaluators.execution.cells import Cell
from evaluators.execution.fitted import (
    CLASSIFIER,
    classifier_cell,
    classifier_variant,
    with_max_calls,
)
from evaluators.store.recipes import recipe_name
from evaluators.store.rows import Reply
from evaluators.study.spec import ModelOptions
from evaluators.tasks.task import Examples, Item
from evaluators.tuning.candidates import Candidate
from evaluators.tuning.split import Split


class Entrants:
    """Candidates on the models and wordings of one search."""

    def __init__(self, parts: Split, models: Mapping[str, ModelOptions]) -> None:
        """`models` are by the names that candidates have for them."""
        self._parts, self._models = parts, models
        self._created = {name: one.create() for name, one in models.items()}

    def classifiers(self, max_calls: int, seed: int, trait_count: int) -> list[Candidate]:
        """One for each model, in the first wording. They share no trait with other candidates."""
        (instruction, _), task = next(iter(self._parts.tasks.items()))
        variant = with_max_calls(classifier_variant(task, seed=seed), max_calls)
        variant = variant._replace(instruction=instruction)
        return [
            Candidate(variant, name, ((CLASSIFIER, name),) * trait_count) for name in self._models
        ]

    def cell(self, candidate: Candidate, items: list[Item], saved_as: str | None = None) -> Cell:
        variant, recipe = candidate.variant, candidate.variant.recipe
        task = self._parts.tasks[variant.instruction, recipe.cot].with_items(items)
        options, model = self._models[candidate.model], self._created[candidate.model]
        if recipe.classifier:
            named = variant._replace(name=candidate.name)
            return classifier_cell(task, named, model(None), options.label, options.concurrency)
        chain = recipe.chain(task.template(variant), model(recipe.max_tokens))
        path = saved_as and recipe_name(task.name, None, saved_as)
        return Cell(task, candidate.name, chain, options.label, options.concurrency, variant, path)

    def on_each_model(self, candidate: Candidate) -> list[Cell]:
        return [self.cell(candidate._replace(model=name), []) for name in self._models]

    def to_ship(self, cell: Cell, max_calls: int) -> Cell | None:
        """The same chain with every example, and no items. None if it would be no better."""
        if (variant := cell.variant) is None:
            return None
        examples: Examples = self._parts.all_examples[variant.recipe.cot]
        if variant.recipe.classifier and cell.task.pool:
            examples = cell.task.for_classifier(examples)
        elif variant.examples is not cell.task.pool:  # A list of its own, which is what was tested.
            return None
        variant = variant._replace(examples=examples)
        if cell.calls_to_fit:
            if not max_calls:
                return None
            variant = with_max_calls(variant, max_calls)
        shipped = replace(cell, task=cell.task.with_items([]), variant=variant)
        has_more = len(variant.examples) > len(cell.task.pool)
        return shipped if has_more or shipped.calls_to_fit > cell.calls_to_fit else None

    def calls_to_ship(self, cell: Cell, max_calls: int) -> int:
        shipped = self.to_ship(cell, max_calls)
        return shipped.calls_to_fit if shipped else 0


class Fit(NamedTuple):
    """The calls that a fit took, in this run or an earlier one, and what went wrong."""

    calls: int
    failure: Reply | None = None


def fit(cell: Cell) -> Fit:
    """Fit a cell that a runner has added, if it is a classifier."""
    counter = _CallCounter()
    try:
        with set_config_context(
            merge_configs(ensure_config(), {"callbacks": [counter]})
        ) as context:
            context.run(cell.prepare)
    except Exception as error:
        return Fit(min(len(counter.prompts), cell.calls_to_fit), cell.model.failure(error))
    return Fit(cell.calls_to_fit)


class _CallCounter(BaseCallbackHandler):
    """A prompt that is tried again counts once."""

    def __init__(self) -> None:
        self.prompts: set[str] = set()

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], **kwargs: Any) -> None:
        self.prompts.update(prompts)
