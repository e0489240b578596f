"""From a recipe to what its classifier is made of: rows, embeddings, and a scorer for the model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.prompts import BasePromptTemplate

from ensprompt_chains.chains.recipe import Prompt, Recipe
from ensprompt_chains.classification.label_sets import separator_to_keep
from ensprompt_chains.classification.prompting import default_layout
from ensprompt_chains.classification.rows import Row, example_rows
from ensprompt_chains.classification.scorer import Scorer
from ensprompt_chains.classification.settings import ClassifierSettings
from ensprompt_chains.errors import InputError
from ensprompt_chains.files.columns import value_at
from ensprompt_chains.models.backend import Backend, Model
from ensprompt_chains.models.registry import backend_for, create_model, split_at_model
from ensprompt_chains.selectors.adapters import ListedExamples
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.embedding import load_embeddings

Examples = Iterable[Mapping[str, Any]]
AnyModel = Model | Backend | str | None


def settings_of(recipe: Recipe) -> ClassifierSettings:
    if recipe.classifier is None:
        raise InputError('The recipe has no "classifier" section. Build it with `load_chain`.')
    return recipe.classifier


def rows_for(recipe: Recipe, examples: Examples, known: Sequence[str] = ()) -> list[Row]:
    settings = settings_of(recipe)
    return example_rows(
        examples, settings.input_keys, settings.target, settings.kind, settings.separator, known
    )


def with_separator(recipe: Recipe, examples: Examples) -> Recipe:
    """The recipe with its label sets' separator, so that later examples are split alike."""
    settings = settings_of(recipe)
    if settings.kind == "label" or settings.separator:
        return recipe
    targets = [value_at(example, settings.target) for example in examples]
    separator = separator_to_keep(targets, settings.target)
    settings = settings.model_copy(update={"separator": separator})
    return recipe.model_copy(update={"classifier": settings})


def embeddings_for(recipe: Recipe, given: Embeddings | str | None) -> Embeddings | None:
    embeddings = settings_of(recipe).embeddings if given is None else given
    return load_embeddings(embeddings) if isinstance(embeddings, str) else embeddings


def scorer_for(recipe: Recipe, model: AnyModel, prompt: Prompt | None) -> Scorer | None:
    if model is None:
        return None
    if isinstance(model, str):
        model = create_model(model)
    if not isinstance(model, Backend):
        split_at_model(model)  # Refuses what is no Runnable.
        model = backend_for(model)
    settings = settings_of(recipe)
    if settings.shots == "prompt" and not isinstance(prompt, BasePromptTemplate):
        raise InputError("This classifier needs its own prompt template, as prompt=your_prompt.")
    if recipe.layout is None and prompt is None:
        layout = default_layout(settings.input_keys, settings.target, None, settings.kind)
        recipe = recipe.model_copy(update={"layout": layout})

    def build(examples: list[Example]) -> Prompt:
        if prompt is not None and settings.shots == "prompt":
            return prompt
        if settings.shots != "selection":
            return recipe.build(ListedExamples(examples), prompt=prompt)
        selector = recipe.selection.build(examples) if recipe.selection else None
        return recipe.build(selector, prompt=prompt)

    return Scorer(model, settings, build)
