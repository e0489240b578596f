"""From a saved recipe to its chain or prompt, and back."""

import os
import threading
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableSequence

from ensprompt_chains.answers import extract_answer
from ensprompt_chains.chains.choices import with_choices_from
from ensprompt_chains.chains.pool_file import read_pool, write_pool
from ensprompt_chains.chains.recipe import Prompt, Recipe
from ensprompt_chains.classification.settings import CANDIDATES
from ensprompt_chains.errors import InputError
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.registry import backend_for, load_model
from ensprompt_chains.paths import user_path
from ensprompt_chains.prompts.layout import as_variables, variable_for
from ensprompt_chains.prompts.stock import selector_of
from ensprompt_chains.selectors.base import Example, ExampleSelector
from ensprompt_chains.selectors.editing import Inputs
from ensprompt_chains.selectors.named import Selection

# One save at a time, or a slow one could overwrite a later one.
_saving = threading.Lock()


class LoadedChain(RunnableSequence[Any, Any]):
    """A plain sequence, with the same methods for its examples as a classifier has."""

    @property
    def selector(self) -> ExampleSelector:
        return selector_of(self)

    def upsert_example(self, example: Example) -> None:
        """Put an example in place of those with the same input, or else add it."""
        recipe = self.selector.recipe
        if recipe and recipe.selection and recipe.kind in ("label", "choice", "yes_no"):
            inputs = recipe.selection.input_keys or ()
            answers = [str(value) for key, value in example.items() if key not in inputs]
            if answers and not any(
                extract_answer(one, recipe.kind, recipe.labels) for one in answers
            ):
                raise InputError(
                    f"This chain could never answer {answers[-1]!r}. Write it as the others are. "
                    "A new label belongs in the recipe's `labels` and its instruction first."
                )
        self.selector.upsert_example(example)

    def remove_example(self, example: Inputs) -> bool:
        """Remove the examples with this input, and tell whether there were any."""
        return self.selector.remove_example(example)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe, with the examples as they are now beside it."""
        save_recipe(self, path)

    @classmethod
    def lc_id(cls) -> list[str]:
        return RunnableSequence.lc_id()  # Tracers and `loads` know that one.


def load_chain(
    path: str | os.PathLike[str],
    model: Model | str | None,
    *,
    prompt: Prompt | None = None,
    embeddings: Embeddings | str | None = None,
    refit: bool = False,
) -> Model:
    """The chain that a recipe describes, on a model or a name for `load_model`.

    `embeddings`, `refit` and a model of None are for a classifier. One that was fitted on the
    examples alone uses the model only with `refit`.
    """
    path = user_path(path)
    recipe = Recipe.read(path)
    if recipe.classifier is not None:
        # Here, so that other chains start without scikit-learn.
        from ensprompt_chains.chains.classification import ClassificationChain

        return ClassificationChain.load(
            recipe, path.parent, model, prompt=prompt, embeddings=embeddings, refit=refit
        )
    if model is None:
        raise InputError(f"The recipe {path} is no classifier, so it needs a model.")
    template = _template(recipe, path, prompt)
    if isinstance(model, str):
        model = load_model(model)
        if recipe.max_tokens:
            model = backend_for(model).with_max_tokens(recipe.max_tokens)
    chain = recipe.chain(template, model)
    if recipe.choices_key:
        chain = with_choices_from(recipe.choices_key, chain)
    return LoadedChain(first=chain.first, middle=chain.middle, last=chain.last, name=chain.name)


def load_recipe(path: str | os.PathLike[str], *, prompt: Prompt | None = None) -> Prompt:
    """The prompt template alone."""
    path = user_path(path)
    return _template(Recipe.read(path), path, prompt)


def _template(recipe: Recipe, path: Path, prompt: Prompt | None) -> Prompt:
    if recipe.classifier is not None:
        warnings.warn(
            f"{path} is a classifier, and its prompt alone is less accurate. Use load_chain.",
            stacklevel=3,
        )
        keys = recipe.classifier.input_keys
        selection = Selection(k=8, input_keys=tuple(map(variable_for, keys)))
        recipe = recipe.model_copy(update={"classifier": None, "selection": selection})
        template = _on_examples(recipe, map(as_variables, _pool(recipe, path, keys)), prompt)
        return template.partial(**{CANDIDATES: ", ".join(recipe.labels or ())})
    if recipe.selection is None:
        return recipe.build(None, prompt=prompt)
    return _on_examples(recipe, _pool(recipe, path, recipe.selection.input_keys or ()), prompt)


def _pool(recipe: Recipe, path: Path, input_keys: tuple[str, ...]) -> Iterable[Example]:
    if recipe.pool is None:
        raise InputError(f'The recipe {path} names no examples. Add "pool": "examples.csv".')
    return read_pool(path.parent / recipe.pool, input_keys)


def _on_examples(recipe: Recipe, examples: Iterable[Example], prompt: Prompt | None) -> Prompt:
    assert recipe.selection is not None
    selector = recipe.selection.build(examples)
    selector.recipe = recipe
    return recipe.build(selector, prompt=prompt)


def save_recipe(loaded: Prompt | Model, path: str | os.PathLike[str]) -> None:
    """Write the recipe of a loaded prompt or chain, with its examples as they are now."""
    path, selector = user_path(path), selector_of(loaded)
    if (recipe := selector.recipe) is None:
        raise InputError(
            "These examples are not a recipe's, so they cannot be saved to one. Pass what "
            "load_chain or load_recipe gave, or save your own selector's examples yourself."
        )
    try:
        with _saving:
            selection, examples = recipe.selection.as_of_now(selector)
            pool = write_pool(examples, path.parent)
            recipe.model_copy(update={"selection": selection, "pool": pool}).save(path)
    except OSError as error:
        raise InputError(f"Cannot save the recipe {path}: {error.strerror}.") from error
