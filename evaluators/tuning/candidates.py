"""The prompts that a search tries, and what makes two of them alike. An axis is a row in `AXES`."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel, PositiveInt

from ensprompt_chains import FORMATS, InputError
from evaluators.study.spec import OneOrMore
from evaluators.tasks.task import ExampleSource, Task, Variant

MAX_CANDIDATES = 2000
#: They join the default selectors where there is an embedding model.
EMBEDDING_SELECTORS = ("embedding", "bm25+embedding")
_DEFAULT_K = 4

#: The task in each wording: by the instruction's name, and by whether it has CoT.
Wordings = Mapping[tuple[str, bool], Task]


class Candidate(NamedTuple):
    """A variant on a model, and the traits that it can share with others."""

    variant: Variant
    #: The model's name, if there are several.
    model: str
    traits: tuple[Hashable, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.model}: {self.variant.name}" if self.model else self.variant.name


class Choice(NamedTuple):
    """A value on each axis. An axis sees the values of those before it."""

    tasks: Wordings
    model: str
    instruction: str
    cot: bool = False
    selector: str = "random"
    format: str = "vanilla"
    seed: int = 0
    is_reversed: bool = False
    k: int = _DEFAULT_K

    @property
    def task(self) -> Task:
        return self.tasks[self.instruction, self.cot]

    @property
    def source(self) -> ExampleSource:
        return self.task.source(self.selector)

    @property
    def has_fixed_nouns(self) -> bool:
        return FORMATS[self.format].nouns == "per-seed"

    @property
    def is_seeded(self) -> bool:
        """Whether the seed is worth searching: only if it fixes one draw for all inputs."""
        return self.source.is_seeded or self.has_fixed_nouns

    @property
    def examples(self) -> Hashable:
        """What decides which examples are shown, but for their number."""
        return self.selector, self.cot, self.seed if self.source.is_seeded else None

    def variant(self, details: Iterable[str] = ()) -> Variant:
        plain = self.task.variant(self.format, self.selector, k=self.k, seed=self.seed)
        order = {"best_last": plain.recipe.best_last != self.is_reversed}
        return plain._replace(
            name="/".join(filter(None, [self.instruction, plain.name, *details])),
            recipe=plain.recipe.model_copy(update=order),
            instruction=self.instruction,
        )


class Space(BaseModel, frozen=True):
    """The values that are combined. A model or instruction that is the only one has no name."""

    models: tuple[str, ...] = ("",)
    formats: OneOrMore[str] = ("vanilla", "err", "err-fixed")
    selectors: OneOrMore[str] = ("fixed", "random", "bm25")
    k: OneOrMore[PositiveInt] = (2, _DEFAULT_K, 8, 16, 32)
    seeds: OneOrMore[int] = (0, 1, 2)

    def baseline(self, tasks: Wordings) -> Candidate:
        """On the first model and wording: the user's prompt, or Vanilla with random examples."""
        first = self._first(tasks)
        selector = first.task.with_baseline(["random"])[0]
        choice = first._replace(selector=selector, k=_baseline_k(first.task), seed=self.seeds[0])
        return Candidate(choice.variant(), choice.model)

    def choices(self, tasks: Wordings) -> list[Choice]:
        """Every combination that gives another kind of prompt, the baseline's included."""
        choices = list(islice(self._combine(self._first(tasks), AXES), MAX_CANDIDATES + 1))
        if len(choices) > MAX_CANDIDATES:
            raise InputError(
                f"The search has too many candidates; {MAX_CANDIDATES:,} is the most. "
                "Name fewer formats, selectors, values of k, seeds, instructions or models."
            )
        return choices

    def candidates(self, tasks: Wordings) -> list[Candidate]:
        return [
            Candidate(
                one.variant(axis.detail(one) for axis in reversed(AXES)),
                one.model,
                tuple(trait for axis in AXES for trait in axis.traits(one)),
            )
            for one in self.choices(tasks)
        ]

    def _first(self, tasks: Wordings) -> Choice:
        return Choice(tasks, self.models[0], *next(iter(tasks)))

    def _combine(self, choice: Choice, axes: Sequence["Axis"]) -> Iterator[Choice]:
        if not axes:
            yield choice
            return
        for value in axes[0].values(self, choice):
            yield from self._combine(choice._replace(**{axes[0].field: value}), axes[1:])


class Axis(NamedTuple):
    """One of the things that a search varies."""

    #: Its field in `Choice`.
    field: str
    values: Callable[[Space, Choice], Iterable[Any]]
    #: Candidates are as alike as the share of their traits that are equal.
    traits: Callable[[Choice], Sequence[Hashable]] = lambda choice: ()
    #: What it adds to the end of a variant's name.
    detail: Callable[[Choice], str] = lambda choice: ""


def _baseline_k(task: Task) -> int:
    return min(_DEFAULT_K, max(len(task.pool), 1))


def _counts(space: Space, choice: Choice) -> list[int]:
    # Groups of one have no other order.
    fewest = 3 if choice.is_reversed else 1
    if not choice.source.takes_k:
        k = _baseline_k(choice.task)
        return [k] * ((len(choice.source.given) or k) >= fewest)
    fewest = max(fewest, choice.selector.count("+") + 1)
    return [k for k in space.k if fewest <= k <= len(choice.task.pool)]


AXES = (
    Axis(
        "model",
        lambda space, one: space.models,
        # The model counts as much as several choices in a prompt.
        lambda one: [one.model] * 4 if one.model else [],
    ),
    Axis(
        "instruction",
        lambda space, one: dict.fromkeys(name for name, _ in one.tasks),
        lambda one: [one.instruction, (one.instruction, one.model)] if one.instruction else [],
    ),
    Axis(
        "cot", lambda space, one: dict.fromkeys(cot for _, cot in one.tasks), lambda one: [one.cot]
    ),
    Axis(
        "selector",
        lambda space, one: one.task.with_baseline(space.selectors),
        lambda one: [one.selector, one.examples],
    ),
    Axis(
        "format",
        lambda space, one: space.formats,
        lambda one: [FORMATS[one.format].headings != "none"],
    ),
    Axis(
        "seed",
        lambda space, one: space.seeds if one.is_seeded else space.seeds[:1],
        lambda one: [(one.format, one.seed if one.has_fixed_nouns else None)],
        lambda one: f"seed{one.seed}" * one.is_seeded,
    ),
    Axis(
        "is_reversed",
        lambda space, one: [False] if one.source.is_shuffled else [False, True],
        lambda one: [(one.examples, one.k, one.is_reversed)],
        lambda one: "reversed" * one.is_reversed,
    ),
    Axis(
        "k",
        _counts,
        lambda one: [one.k, (one.examples, one.k)],
        lambda one: f"k{one.k}" * one.source.takes_k,
    ),
)
