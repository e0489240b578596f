"""Scores, paired comparisons and advice on one task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from evaluators.metrics.base import Array
from evaluators.metrics.overlap import PartScore
from evaluators.results.advice import Advice
from evaluators.results.family import FamilyComparison
from evaluators.results.labels import LabelOutcomes
from evaluators.results.scoring import ScoredCell
from evaluators.results.statistics import Aggregate
from evaluators.store.rows import Search
from evaluators.tasks.task import Item

Verdict = Literal["better", "worse", "no detectable difference", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A score with its 95% interval. All that the chain did wrong counts against it."""

    metric: str
    #: The number of items that were scored.
    n: int
    score: float | None
    low: float | None
    high: float | None
    #: Outputs with no answer in them, or that the chain's own parser refused.
    unparsed: int
    #: Items that a classifier would not answer.
    abstained: int
    #: Replies that the token limit ended before their answer was complete.
    cut_off: int
    #: Other failures that a chain can cause: a refusal, a prompt too long, an error in a step.
    rejected: int
    #: Faults of the service, such as timeouts. Only these items are left out.
    errors: int
    #: By name: the later metrics that were asked for, and those that suit the kind of answer.
    other_scores: dict[str, float]
    #: For objects and tool calls each field's scores, and for label sets each label's.
    by_field: list[PartScore] = field(default_factory=list, repr=False)


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What a result or a comparison is about."""

    task: str
    model: str
    variant: str
    #: The variant, after its model's name if the table has it on several models.
    name: str
    format: str
    selector: str
    cot: bool
    k: int | None
    instruction: str

    @property
    def is_classifier(self) -> bool:
        return self.selector == "classifier"

    @property
    def is_users_own(self) -> bool:
        """Whether it has the examples of the user's prompt, or is a whole chain of theirs."""
        return self.selector in ("own", "")


@dataclass(frozen=True, kw_only=True)
class Result(Subject, Summary):
    """One variant's score, averaged over its seeds. Counts of replies add up over the seeds."""

    #: Replies still to be asked for, in a run that was cut short.
    pending: int
    #: Prompts that lost examples to fit the model's context.
    shortened: int
    input_tokens: int
    output_tokens: int
    #: For a call of the chain, input and output together. None if the model reports none.
    tokens_per_call: float | None
    #: The median. A batch's time is shared among its calls.
    seconds_per_call: float | None = field(compare=False)
    #: In the currency of the model's prices, if they were given.
    cost_per_1000_calls: float | None
    seed_scores: dict[int, float]
    #: The first seed's recipe, within the run folder.
    recipe: str | None
    #: Whether `load_chain` needs the user's prompt too.
    needs_prompt: bool
    #: The arguments with which `few_shot_chain` returns the answers that were scored.
    reading: dict[str, Any]
    #: The store's cells, one per seed.
    cells: tuple[int, ...] = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class Comparison(FamilyComparison, Subject):
    """A variant against its baseline. The p-value and interval allow for the other tests."""

    baseline: str
    #: The baseline's `name`.
    against: str
    #: Items that some variant has no outcome for.
    left_out: int
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class MeanGain(FamilyComparison):
    """A comparison's mean over several tasks. `n` counts an item that they share once."""

    model: str
    metric: str
    is_share: bool
    name: str
    against: str
    tasks: list[str]
    verdict: Verdict


@dataclass(frozen=True)
class Cheapest:
    #: None if no variant is shown to be within the margin.
    name: str | None
    margin: float
    #: The field of `Result` that stands for the cost.
    measure: str


@dataclass(frozen=True)
class ItemScores:
    """What a table was computed from."""

    items: Sequence[Item]
    #: By the results' names, a cell for each seed.
    cells: dict[str, list[ScoredCell]]
    #: The positions of the items that every variant has an outcome for.
    shared: list[int]
    #: By name, a row for each of those items, averaged over the seeds.
    statistics: dict[str, Array]
    aggregate: Aggregate
    #: By name, over all seeds. Empty unless the answers are labels.
    labels: dict[str, LabelOutcomes]


@dataclass(frozen=True)
class Table:
    """The variants that are compared on one task. The first result is the baseline."""

    task: str
    #: Its model, or its models joined by commas.
    model: str
    metric: str
    signature: str
    #: The name under which the store keeps these scores.
    stored_as: str
    #: Whether the service failed on so many items that no winner is named.
    is_inconclusive: bool
    #: Whether scores run from 0 to 1 and are shown as percentages.
    is_share: bool
    #: Whether lower scores are better.
    is_loss: bool
    is_translation: bool
    results: list[Result]
    #: Each format against Vanilla with the same examples, and each Vanilla against itself on the
    #: first model, or else against the baseline.
    comparisons: list[Comparison]
    #: The remaining variants against the baseline.
    against_baseline: list[Comparison]
    #: What a label task scores with no model.
    references: list[Result]
    #: Each variant against the examples alone, tested apart from the rest.
    against_examples: list[Comparison]
    #: The examples alone against the baseline, where they can be advised.
    examples_against_baseline: list[Comparison]
    #: Whether a classifier was asked for. Only then can the examples alone be advised.
    allows_classifier: bool
    #: None if there is nothing to choose between, or the table is inconclusive.
    advice: Advice | None
    #: The variant that costs least among those shown to be within a margin of the best.
    cheapest: Cheapest | None
    notes: list[str]
    outcomes: ItemScores = field(repr=False, compare=False)
    #: The results' `other_scores` that are shown, and whether each is a share.
    other_metrics: dict[str, bool] = field(default_factory=dict)
    #: The search that it confirms, if any.
    search: Search | None = None

    def comparison(self, result: Result) -> Comparison | None:
        return next((one for one in self.comparisons if one.name == result.name), None)

    def result(self, name: str) -> Result:
        return next(one for one in (*self.results, *self.references) if one.name == name)

    @property
    def winner(self) -> Result:
        """What is advised, which may be the examples alone, or else the baseline."""
        return self.result(self.advice.variant) if self.advice else self.results[0]

    @property
    def winner_against_baseline(self) -> Comparison | None:
        pair = self.winner.name, self.results[0].name
        every = (*self.comparisons, *self.against_baseline, *self.examples_against_baseline)
        return next((one for one in every if (one.name, one.against) == pair), None)

    @property
    def winning(self) -> Comparison | None:
        """The winner's gain over the baseline, if the items show it."""
        gain = self.winner_against_baseline
        return gain if gain and gain.verdict == "better" else None
