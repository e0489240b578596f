"""From a saved recipe to its chain, of whichever kind."""

import os
from pathlib import Path

from langchain_core.embeddings import Embeddings

from ensprompt_chains.chains.choices import with_choices_from
from ensprompt_chains.chains.recipe import Prompt, Recipe, load_recipe
from ensprompt_chains.errors import InputError
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.registry import backend_for, load_model


def load_chain(
    path: str | os.PathLike[str],
    model: Model | str | None,
    *,
    prompt: Prompt | None = None,
    embeddings: Embeddings | str | None = None,
    refit: bool = False,
) -> Model:
    """The chain that a recipe describes, on a model or a name for `load_model`.

    `embeddings`, `refit` and a model of None are for a classifier.
    """
    recipe = Recipe.read(Path(path))
    if recipe.classifier is not None:
        # Here, so that other chains start without scikit-learn.
        from ensprompt_chains.chains.classification import ClassificationChain

        return ClassificationChain.load(
            recipe, Path(path).parent, model, prompt=prompt, embeddings=embeddings, refit=refit
        )
    if model is None:
        raise InputError(f"The recipe {path} is no classifier, so it needs a model.")
    template = load_recipe(path, prompt=prompt)
    if isinstance(model, str):
        model = load_model(model)
        if recipe.max_tokens:
            model = backend_for(model).with_max_tokens(recipe.max_tokens)
    chain = recipe.chain(template, model)
    return with_choices_from(recipe.choices_key, chain) if recipe.choices_key else chain
