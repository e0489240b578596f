"""A task: its test items, its examples, and the variants that can be made of them."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from ensprompt_chains import FORMATS, AnswerKind, ExampleSelector, Pool, Recipe, Selection
from ensprompt_chains.chains.recipe import Prompt
from ensprompt_chains.errors import look_up
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.holdout import comparable
from evaluators.metrics.base import MetricLike
from evaluators.tasks.variants import SOURCES, ExampleSource, Variant


class Item(NamedTuple):
    """One test question. `target` is in the canonical form that `extract_answer` gives."""

    inputs: dict[str, Any]
    target: str
    #: The options of a multiple-choice question.
    choices: tuple[str, ...] | None = None
    #: The target as the user's data has it, such as True for "yes". Their own metric gets this.
    given_target: Any = None

    @property
    def identity(self) -> tuple[str, ...]:
        """What an item shares with its repeats."""
        return tuple(map(comparable, [*self.inputs.values(), self.target]))


def sampled(items: list[Item], limit: int | None, seed: int) -> list[Item]:
    """At most `limit` items, in their order. The first ones will not do: many files are sorted."""
    return [
        items[i] for i in sorted(draw(limit or len(items), len(items), seed=seed, text="limit"))
    ]


@dataclass
class Task:
    """Test items, the examples to choose from, and how both are shown and read."""

    name: str
    items: list[Item]
    pool: Pool
    #: What all variants' recipes share.
    recipe: Recipe
    metric: MetricLike = "accuracy"
    #: The name of the answer's column.
    answer_field: str | None = None
    target_language: str | None = None
    #: The selectors to compare unless the user names others.
    selectors: tuple[str, ...] = ("random", "bm25")
    #: The sources that have examples apart from the pool, by their selector's name.
    sources: Mapping[str, ExampleSource] = field(default_factory=dict)
    #: What a reader of the results must know.
    notes: list[str] = field(default_factory=list)
    _built: dict[Selection, ExampleSelector] = field(default_factory=dict, init=False, repr=False)

    @property
    def selection(self) -> Selection:
        return self.recipe.selection or Selection()

    @property
    def input_keys(self) -> tuple[str, ...]:
        """The fields that examples are matched on, and that make two rows the same question."""
        return self.selection.input_keys or ()

    @property
    def kind(self) -> AnswerKind | None:
        return self.recipe.kind

    @property
    def labels(self) -> tuple[str, ...] | None:
        return self.recipe.labels

    def with_items(self, items: list[Item]) -> Self:
        """The same task on other items. It shares the selectors that this one builds."""
        other = copy(self)
        other.items = items
        return other

    def source(self, selector: str) -> ExampleSource:
        return self.sources.get(selector) or SOURCES.get(selector) or ExampleSource()

    def with_baseline(self, selectors: Sequence[str]) -> list[str]:
        """The selectors, after that of the user's own prompt, which is always the baseline."""
        own = [name for name, source in self.sources.items() if source.prompt is not None]
        return list(dict.fromkeys([*own, *selectors]))

    def variant(self, format: str, selector: str, *, k: int = 4, seed: int = 0) -> Variant:
        look_up("format", format, FORMATS)
        source = self.source(selector)
        selection, examples = source.pick(
            self.pool, self.selection.replace(k=k, seed=seed), selector
        )
        changes = {
            "format": format,
            "selection": selection,
            "seed": seed,
            "best_last": self.recipe.best_last and source.is_ranked,
        }
        name = f"{format}/{selector}" + "/cot" * self.recipe.cot
        return Variant(name, self.recipe.model_copy(update=changes), examples, selector)

    def template(self, variant: Variant) -> Prompt:
        """A variant's prompt. Those that choose from the pool in one way share their selector."""
        selection, selector = variant.recipe.selection, None
        if selection is not None:
            built = self._built if variant.examples is self.pool else {}
            if selection not in built:
                built[selection] = selection.build(variant.examples)
            selector = built[selection]
        own = next((one.prompt for one in self.sources.values() if one.prompt is not None), None)
        return variant.recipe.build(selector, prompt=own)

    def prompt(
        self, format: str = "vanilla", selector: str | None = None, *, k: int = 4, seed: int = 0
    ) -> Prompt:
        """The template that a comparison would use."""
        return self.template(
            self.variant(format, selector or self.with_baseline(self.selectors)[0], k=k, seed=seed)
        )
