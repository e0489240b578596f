"""A task: its test items, its sources of examples, and the variants that can be made of them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

from ensprompt_chains import (
    FORMATS,
    AnswerKind,
    ExampleSelector,
    InputError,
    Pool,
    Recipe,
    Selection,
    extract_answer,
)
from ensprompt_chains.chains.recipe import Prompt
from ensprompt_chains.classification.label_sets import read_label_set, separator_of
from ensprompt_chains.classification.settings import TargetKind
from ensprompt_chains.errors import look_up
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.holdout import comparable
from evaluators.metrics.base import MetricLike

Examples = Pool | Sequence[Mapping[str, Any]]


class Variant(NamedTuple):
    """A name and a recipe. Those of one name differ in their seed, and are reported together."""

    name: str
    recipe: Recipe
    #: What the recipe's pool file will hold.
    examples: Examples
    #: The name of their source, as the user gave it.
    selector: str
    #: The instruction's name, where a study has several.
    instruction: str = ""


@dataclass(frozen=True)
class ExampleSource:
    """The task's pool, from which a selector chooses for each input."""

    #: Examples that are not in the pool.
    given: Sequence[Mapping[str, Any]] = ()
    #: The user's own prompt, where the source is a part of it.
    prompt: Prompt | None = None

    #: Whether the examples come best first.
    is_ranked = True
    #: Whether their order is chance already, so that reversing it is no other variant.
    is_shuffled = False
    #: Whether the seed decides one set of examples for all inputs.
    is_seeded = False
    takes_k = True

    def pick(
        self, pool: Pool, selection: Selection, name: str
    ) -> tuple[Selection | None, Examples]:
        """How a recipe selects, and from which examples."""
        selection = selection.replace(selector=name)
        if selection.k > len(pool):
            raise InputError(
                f"k is {selection.k}, but the pool has {len(pool)} examples. "
                "Lower k, or give more examples."
            )
        return selection, pool


class RandomExamples(ExampleSource):
    is_shuffled = True


class FixedExamples(RandomExamples):
    """One set for all inputs: the given ones if they are enough, or else a seeded draw."""

    is_ranked, is_seeded = False, True

    def pick(
        self, pool: Pool, selection: Selection, name: str
    ) -> tuple[Selection | None, Examples]:
        listing, _ = super().pick(pool, selection, name)
        if selection.k <= len(self.given):
            return listing, self.given[: selection.k]
        return listing, pool.take(draw(selection.k, len(pool), seed=selection.seed, text="fixed"))


class OwnExamples(ExampleSource):
    """Those of the user's own prompt: a list, which a recipe can hold, or else its selector's."""

    is_ranked = takes_k = False

    def pick(
        self, pool: Pool, selection: Selection, name: str
    ) -> tuple[Selection | None, Examples]:
        if self.prompt is None:
            raise InputError(
                f"The selector {name!r} is the one in your `prompt`, and none was given."
            )
        if not self.given:
            return None, ()
        return selection.replace(selector="fixed", k=len(self.given)), self.given


#: Any other name is a selector over the pool. A task may replace a row, to give it examples.
SOURCES: Mapping[str, ExampleSource] = {
    "random": RandomExamples(),
    "fixed": FixedExamples(),
    "own": OwnExamples(),
}


def check_names(formats: Sequence[str], selectors: Sequence[str]) -> None:
    for name in formats:
        look_up("format", name, FORMATS)
    for name in set(selectors) - SOURCES.keys():
        Selection().replace(selector=name)


def needs_pool(names: Sequence[str], *, has_prompt: bool) -> bool:
    """Whether examples must be set aside. A user's prompt brings its own."""
    return not has_prompt or any(SOURCES.get(name, ExampleSource()).takes_k for name in names)


class Item(NamedTuple):
    """One test question. `target` is in the canonical form that `extract_answer` gives."""

    inputs: dict[str, Any]
    target: str
    #: The options of a multiple-choice question.
    choices: tuple[str, ...] | None = None
    #: The target as the user's data has it, such as True for "yes". Their own metric gets this.
    given_target: Any = None
    #: Other answers that are right too.
    alternatives: tuple[str, ...] = ()

    @property
    def accepted(self) -> str | tuple[str, ...]:
        """The target, or all the right answers if there are several."""
        return (self.target, *self.alternatives) if self.alternatives else self.target

    def question(self, keys: Sequence[str]) -> tuple[str, ...]:
        """What an item shares with its repeats: these inputs, or else all."""
        return question_of(self.inputs, keys)


def question_of(row: Mapping[str, Any], keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(comparable(row.get(key)) for key in keys or row)


def question_numbers(items: Iterable[Item], keys: Sequence[str]) -> list[int]:
    """A number for each item, which its repeats share."""
    numbers: dict[tuple[str, ...], int] = {}
    return [numbers.setdefault(item.question(keys), len(numbers)) for item in items]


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
    #: Metrics that are shown beside the first, and decide nothing.
    other_metrics: list[MetricLike] = field(default_factory=list)
    #: The name of the answer's column.
    answer_column: str | None = None
    #: The examples' field that holds the answer.
    answer_key: str | None = None
    #: The user's own instruction.
    instruction: str | None = None
    target_language: str | None = None
    #: The selectors to compare unless the user names others.
    selectors: tuple[str, ...] = ("random", "bm25")
    #: The sources that have examples apart from the pool, by their selector's name.
    sources: Mapping[str, ExampleSource] = field(default_factory=dict)
    #: As examples, the rows of a halved file that are not in the pool.
    held_back: Examples = ()
    #: Whether it is one of the paper's benchmarks, which by default compare only prompts.
    is_benchmark: bool = False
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

    @property
    def has_labels(self) -> bool:
        return self.kind in ("label", "yes_no")

    @property
    def has_built_in_metrics(self) -> bool:
        return all(isinstance(one, str) for one in (self.metric, *self.other_metrics))

    @property
    def labelled_examples(self) -> Examples:
        """The pool, or else those of the user's own prompt."""
        return self.pool or [row for source in self.sources.values() for row in source.given]

    @property
    def label_kind(self) -> TargetKind | None:
        """What a classifier would give for an item. None if the answers are not labels."""
        return "label" if self.has_labels else "label_set" if self.kind == "label_set" else None

    @cached_property
    def example_answers(self) -> list[str]:
        """Those of the labelled examples, as an item's target would have them."""
        return self._answers_in(self.labelled_examples)

    def labels_in(self, answer: str) -> list[str]:
        """The members of a canonical set, or else the answer itself."""
        return json.loads(answer) if self.kind == "label_set" else [answer]

    def for_classifier(self, examples: Examples) -> Examples:
        """The examples with each set of labels as a list, however a prompt would show it."""
        if self.kind != "label_set":
            return examples
        key, is_own = self.answer_key or "", examples is self.labelled_examples
        sets = map(self.labels_in, self.example_answers if is_own else self._answers_in(examples))
        return [{**row, key: next(sets)} if key in row else row for row in examples]

    def _answers_in(self, examples: Examples) -> list[str]:
        key = self.answer_key or ""
        given = [row[key] for row in examples if key in row]
        if self.kind == "label_set":
            separator = separator_of(given, key)
            given = [read_label_set(one, separator, key) for one in given]
        return list(map(cache(self.canonical), map(str, given)))

    def canonical(self, answer: object) -> str:
        """An example's answer as an item's target would have it."""
        text = str(answer)
        return (self.kind and extract_answer(text, self.kind, self.labels)) or text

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
        if selection and selection.spread is True and self.answer_key:
            selection = selection.replace(spread=self.answer_key)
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
