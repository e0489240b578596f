"""A chain that chooses among labels, and says how sure it is."""

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import get_config_list, set_config_context

from ensprompt_chains.chains.classifier_parts import (
    AnyModel,
    Examples,
    embeddings_for,
    rows_for,
    scorer_for,
    settings_of,
    with_separator,
)
from ensprompt_chains.chains.pool_file import read_pool, write_pool
from ensprompt_chains.chains.recipe import Prompt, Recipe
from ensprompt_chains.classification.classifier import Classifier
from ensprompt_chains.classification.decision import Decision
from ensprompt_chains.classification.labelled import Source, read_labelled
from ensprompt_chains.classification.prompting import default_layout
from ensprompt_chains.classification.rows import Row, input_row
from ensprompt_chains.classification.settings import ClassifierSettings, TargetKind
from ensprompt_chains.classification.storage import restore, store
from ensprompt_chains.concurrency import Configs, raise_if_cancelled, run_in_thread
from ensprompt_chains.errors import InputError, ModelUnavailableError, validated
from ensprompt_chains.files.columns import unify_labels, value_at
from ensprompt_chains.files.typos import typo_warnings
from ensprompt_chains.models.backend import Backend
from ensprompt_chains.paths import user_path

if TYPE_CHECKING:
    from langchain_core.decisions import BaseDecisionModel

Input = str | Mapping[str, Any]

_INPUTS_PER_STEP = 256
# Shared, since a lock in the chain would keep it from being copied.
_editing = threading.Lock()


def classification_chain(
    model: AnyModel,
    examples: Source,
    *,
    input_keys: Sequence[str] | None = None,
    target: str | None = None,
    kind: TargetKind | None = None,
    embeddings: Embeddings | str | None = None,
    prompt: Prompt | None = None,
    instruction: str | None = None,
    accuracy: float | None = None,
    skip_sure: bool | None = None,
    max_calls: int | None = None,
    seed: int = 0,
) -> "ClassificationChain":
    """Fit a classifier to labelled examples, or to a file of them. Nothing is fine-tuned.

    Targets such as `["a", "b"]` or `"a; b"` make the answer a list, unless `kind` says otherwise.
    `model=None` decides from the examples alone, and `embeddings=None` from their words alone.
    With `accuracy`, it abstains where it would be right less often than that. `skip_sure` spares
    the model the inputs that the examples settle, and is on unless the model is local. Fitting
    calls the model at most `max_calls` times: 200 by default, or 1,000 for a local model.
    """
    if prompt is not None and instruction is not None:
        raise InputError("Both `prompt` and `instruction` are given. Put the one in the other.")
    examples, input_keys, target, kind = read_labelled(examples, input_keys, target, kind)
    if kind == "label":
        for warning in typo_warnings(unify_labels(str(value_at(one, target)) for one in examples)):
            warnings.warn(warning, stacklevel=2)
    settings = _settings(
        input_keys=input_keys,
        target=target,
        kind=kind,
        shots="auto" if prompt is None else "prompt",
        accuracy=accuracy,
        skip_sure=skip_sure,
        max_calls=max_calls,
        seed=seed,
    )
    layout = default_layout(input_keys, target, instruction, kind) if prompt is None else None
    recipe = Recipe(format="vanilla", selection=None, layout=layout, classifier=settings)
    return ClassificationChain.fit(recipe, examples, model, prompt=prompt, embeddings=embeddings)


class ClassificationChain(Runnable[Input, Decision]):
    """Takes a text or a dict of fields, and gives a `Decision`."""

    name = "classification_chain"

    def __init__(self, recipe: Recipe, classifier: Classifier) -> None:
        self._recipe, self._classifier = recipe, classifier
        if np.isinf(classifier.abstain_threshold):
            warnings.warn(
                f"The held-out examples do not show {classifier.settings.accuracy:.1%} accuracy at "
                "any confidence, so the chain always abstains. Add examples, or ask for less.",
                stacklevel=2,
            )

    @classmethod
    def fit(
        cls,
        recipe: Recipe,
        examples: Examples,
        model: AnyModel,
        *,
        prompt: Prompt | None = None,
        embeddings: Embeddings | str | None = None,
    ) -> Self:
        """Fit the classifier of a recipe. `embeddings` replaces those that it names."""
        recipe = with_separator(recipe, examples := list(examples))
        settings = settings_of(recipe)
        if isinstance(embeddings, str):
            settings = settings.model_copy(update={"embeddings": embeddings})
        rows, scorer = rows_for(recipe, examples), scorer_for(recipe, model, prompt)
        return cls(
            recipe, Classifier.fit(rows, settings, embeddings_for(recipe, embeddings), scorer)
        )

    @staticmethod
    def calls_to_fit(
        recipe: Recipe, examples: Examples, model: AnyModel, *, prompt: Prompt | None = None
    ) -> int:
        """How many prompts `fit` will have the model score."""
        recipe = with_separator(recipe, examples := list(examples))
        rows, scorer = rows_for(recipe, examples), scorer_for(recipe, model, prompt)
        return len(scorer.over(rows).rows_to_ask(rows)[0]) if scorer else 0

    @classmethod
    def load(
        cls,
        recipe: Recipe,
        folder: Path,
        model: AnyModel,
        *,
        prompt: Prompt | None = None,
        embeddings: Embeddings | str | None = None,
        refit: bool = False,
    ) -> Self:
        """What `load_chain` does with a classifier's recipe. One that is not fitted is fitted."""
        settings = settings_of(recipe)
        if recipe.pool is None:
            raise InputError('The recipe names no examples. Add "pool": "examples.csv".')
        examples = read_pool(folder / recipe.pool, (*settings.input_keys, settings.target))
        if refit or settings.calibration is None:
            return cls.fit(recipe, examples, model, prompt=prompt, embeddings=embeddings)
        if settings.calibration.model is None:
            model = None  # It decides from the examples alone, so a named model is not loaded.
        rows, scorer = rows_for(recipe, examples), scorer_for(recipe, model, prompt)
        return cls(
            recipe, restore(folder, rows, settings, embeddings_for(recipe, embeddings), scorer)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a recipe for `load_chain`, with its examples and arrays beside it."""
        path = user_path(path)
        with _editing:
            classifier = self._classifier = self._classifier.recalibrated()
        examples = [one for row in classifier.evidence.rows.values() for one in row.examples]
        parts = {
            "pool": write_pool(examples, path.parent),
            "classifier": store(classifier, path.parent),
            "kind": classifier.settings.kind,
            "labels": tuple(classifier.evidence.labels),
        }
        self._recipe.model_copy(update=parts).save(path)

    @property
    def labels(self) -> list[Any]:
        return list(self._classifier.label_values.values())

    @property
    def backend(self) -> Backend | None:
        """Its model's, if it has one. `secrets_of` finds the model's keys through this."""
        scorer = self._classifier.scorer
        return scorer.backend if scorer else None

    @property
    def batch_size(self) -> int:
        """How many inputs it is worth deciding at once: one for a model on a server."""
        return self.backend.batch_size if self.backend else _INPUTS_PER_STEP

    @property
    def held_out_accuracy(self) -> float:
        """The share of the examples that it classified rightly without their own rows."""
        return float(self._classifier.held_out.right.mean())

    def with_options(self, **options: float | bool | None) -> Self:
        """A copy with another `accuracy` or `skip_sure`. Nothing is fitted again."""
        if others := sorted(options.keys() - {"accuracy", "skip_sure"}):
            raise InputError(f"Only accuracy and skip_sure change without a new fit, not {others}.")
        settings = _settings(**dict(self._classifier.settings) | options)
        return type(self)(self._recipe, replace(self._classifier, settings=settings))

    def without_model(self) -> Self:
        """A copy that decides from the examples alone. Nothing is fitted again."""
        return type(self)(self._recipe, self._classifier.without_model())

    def upsert_example(self, example: Mapping[str, Any]) -> None:
        """Add an example, in place of any with the same input. Its label may be new."""
        with _editing:
            [row] = rows_for(self._recipe, [example], known=self._classifier.evidence.labels)
            self._classifier = self._classifier.edited(row.key, row)

    def remove_example(self, example: Input) -> bool:
        """Remove the examples with this input, and tell whether there were any."""
        key = self._row(example).key
        with _editing:
            if matched := key in self._classifier.evidence.rows:
                self._classifier = self._classifier.edited(key, None)
        return matched

    def as_decision_model(self) -> "BaseDecisionModel":
        """This chain for LangChain's `ModelRouterMiddleware`, and whatever else takes one."""
        from ensprompt_chains.classification.decision_model import DecisionModel

        return DecisionModel(model=self.get_name(), chain=self)

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Decision:
        return self._call_with_config(lambda one: self._decide([one])[0], input, config)

    def batch(
        self,
        inputs: list[Input],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Decision]:
        if return_exceptions and self.backend and not self.backend.is_local:
            # One by one, as finding the fault in a batch would pay for some calls twice.
            return super().batch(inputs, config, return_exceptions=True)

        def decide(inputs: list[Input], config: list[RunnableConfig]) -> list[Any]:
            # The model is called for the batch as a whole, so its runs go under the first input's.
            with set_config_context(config[0]) as context:
                return context.run(self._decide_each if return_exceptions else self._decide, inputs)

        configs = get_config_list(config, len(inputs))
        return self._batch_with_config(
            decide,  # type: ignore[arg-type]
            inputs,
            configs,
            return_exceptions=return_exceptions,
        )

    async def ainvoke(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Decision:
        return await run_in_thread(self.invoke, input, config)

    async def abatch(
        self,
        inputs: list[Input],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Decision]:
        return await run_in_thread(
            lambda: self.batch(inputs, config, return_exceptions=return_exceptions)
        )

    def _decide(self, inputs: Sequence[Input]) -> list[Decision]:
        classifier, rows = self._classifier, list(map(self._row, inputs))
        decisions = []
        for start in range(0, len(rows), _INPUTS_PER_STEP):
            raise_if_cancelled()
            decisions += classifier.decide(rows[start : start + _INPUTS_PER_STEP])
        return decisions

    def _decide_each(self, inputs: Sequence[Input]) -> list[Decision | Exception]:
        """A failed batch is halved until its faults are found, so that they cost no other input."""
        try:
            return [*self._decide(inputs)]
        except Exception as error:
            if len(inputs) == 1 or isinstance(error, ModelUnavailableError):
                return [error] * len(inputs)
        middle = len(inputs) // 2
        return self._decide_each(inputs[:middle]) + self._decide_each(inputs[middle:])

    def _row(self, input: Input) -> Row:
        keys = self._classifier.settings.input_keys
        if isinstance(input, str) and len(keys) == 1:
            input = {keys[0]: input}
        if not isinstance(input, Mapping):
            raise InputError(f"The input is a {type(input).__name__}. Pass a dict with {[*keys]}.")
        return input_row(input, keys)

    def __repr__(self) -> str:
        evidence = self._classifier.evidence
        return f"ClassificationChain(labels={len(evidence.labels)}, examples={len(evidence.rows)})"


def _settings(**options: Any) -> ClassifierSettings:
    return validated("The classifier", ClassifierSettings, options)
