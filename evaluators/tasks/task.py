"""A task, and the prompt that each variant gives it."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from langchain_core.prompts import BasePromptTemplate

from ensprompt_chains import (
    FORMATS,
    AnswerKind,
    ExampleSelector,
    InputError,
    Pool,
    Recipe,
    Selection,
)
from ensprompt_chains.errors import look_up
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.holdout import comparable
from evaluators.metrics.accuracy import ScoreFunction
from evaluators.metrics.base import Metric


class Item(NamedTuple):
    """One test question. `target` is spelled as `extract_answer` spells it."""

    inputs: dict[str, Any]
    target: str
    #: The options of a multiple-choice question.
    choices: tuple[str, ...] | None = None

    @property
    def identity(self) -> tuple[str, ...]:
        """What an item shares with its repeats."""
        return tuple(map(comparable, [*self.inputs.values(), self.target]))


def sampled(items: list[Item], limit: int | None, seed: int) -> list[Item]:
    """At most `limit` items, in their order. The first ones will not do: many files are sorted."""
    return [
        items[i] for i in sorted(draw(limit or len(items), len(items), seed=seed, text="limit"))
    ]


class Variant(NamedTuple):
    """One way to prompt for a task."""

    format: str = "vanilla"
    selector: str = "random"
    k: int = 4
    cot: bool = False
    seed: int = 0
    #: The order of the examples, where it is not the task's own.
    best_last: bool | None = None
    #: In place of the usual label.
    name: str = ""

    @property
    def label(self) -> str:
        """The name under which the variant's seeds are reported together."""
        return self.name or f"{self.format}/{self.selector}" + "/cot" * self.cot


@dataclass
class Task:
    """Test items, the examples to choose from, and how both are spelled."""

    name: str
    items: list[Item]
    pool: Pool
    #: What all variants' recipes share.
    recipe: Recipe
    #: How answers are read. None takes each reply whole.
    kind: AnswerKind | None
    labels: tuple[str, ...] | None = None
    metric: str | Metric | ScoreFunction = "accuracy"
    target_language: str | None = None
    max_tokens: int = DEFAULT_MAX_TOKENS
    #: The selectors to compare unless the user names others.
    selectors: tuple[str, ...] = ("random", "bm25")
    #: The examples for the selector `fixed`, where they are not drawn from the pool.
    fixed: Sequence[Mapping[str, Any]] = ()
    #: The user's prompt, whose examples are those of the selector `own`.
    own_prompt: BasePromptTemplate[Any] | None = None
    own_examples: Sequence[Mapping[str, Any]] = ()
    #: What a reader of the results must know.
    notes: list[str] = field(default_factory=list)
    _built: dict[Selection, ExampleSelector] = field(default_factory=dict, init=False, repr=False)

    @property
    def input_keys(self) -> tuple[str, ...]:
        """The fields that examples are matched on, and that make two rows the same question."""
        return self.recipe.selection.input_keys or ()

    def with_items(self, items: list[Item]) -> Self:
        """The same task on other items. It shares the selectors that this one builds."""
        other = copy(self)
        other.items = items
        return other

    def prompt(
        self, format: str = "vanilla", selector: str | None = None, *, k: int = 4, seed: int = 0
    ) -> BasePromptTemplate[Any]:
        """The template that a comparison would use."""
        return self.build(
            self.recipe_for(Variant(format, selector or self.selectors[0], k, seed=seed))
        )

    def recipe_for(self, variant: Variant) -> Recipe:
        look_up("format", variant.format, FORMATS)
        selection = self.recipe.selection.replace(
            selector=variant.selector, k=variant.k, seed=variant.seed
        )
        # Fixed examples are not ranked, so they stay in the order given.
        best_last = self.recipe.best_last and variant.selector not in ("fixed", "own")
        best_last = best_last if variant.best_last is None else variant.best_last
        changes = {"format": variant.format, "selection": selection, "seed": variant.seed}
        return self.recipe.model_copy(update=changes | {"best_last": best_last})

    def examples_for(self, selection: Selection) -> Pool | Sequence[Mapping[str, Any]]:
        """The examples that a selection chooses from."""
        if selection.selector == "own":
            if self.own_prompt is None:
                raise InputError(
                    "The selector 'own' is the one in your `prompt`, and none was given."
                )
            return self.own_examples
        if selection.k > len(self.pool):
            raise InputError(
                f"k is {selection.k}, but the pool of {self.name} has {len(self.pool)} examples. "
                "Lower k, or give more examples."
            )
        if selection.selector != "fixed":
            return self.pool
        if selection.k <= len(self.fixed):
            return self.fixed[: selection.k]
        return [
            self.pool[i]
            for i in draw(selection.k, len(self.pool), seed=selection.seed, text="fixed")
        ]

    def build(self, recipe: Recipe) -> BasePromptTemplate[Any]:
        """A recipe's template. Formats share their selectors."""
        selection = recipe.selection
        examples = self.examples_for(selection)
        if selection.selector == "own":
            return recipe.build(None, prompt=self.own_prompt)
        if selection not in self._built:
            self._built[selection] = selection.build(examples)
        return recipe.build(self._built[selection], prompt=self.own_prompt)
