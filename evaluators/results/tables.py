"""Scores and paired comparisons on one task and model."""

from dataclasses import dataclass, field
from typing import Any, Literal

from evaluators.results.statistics import PairedComparison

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
    #: Replies that the token limit ended before their answer was complete.
    cut_off: int
    #: Other failures that a chain can cause: a refusal, a prompt too long, an error in a step.
    rejected: int
    #: Faults of the service, such as timeouts. Only these items are left out.
    errors: int


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What a result or a comparison is about."""

    task: str
    model: str
    variant: str
    format: str
    selector: str
    cot: bool


@dataclass(frozen=True, kw_only=True)
class Result(Subject, Summary):
    """One variant's score, averaged over its seeds. Counts of replies add up over the seeds."""

    #: Replies still to be asked for, in a run that was cut short.
    pending: int
    #: Prompts that lost examples to fit the model's context.
    shortened: int
    input_tokens: int
    output_tokens: int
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
class Comparison(PairedComparison, Subject):
    """A variant against its baseline. The verdict rests on `p_value`, which is Holm-corrected."""

    baseline: str
    #: Items that some variant has no outcome for.
    left_out: int
    uncorrected_p_value: float
    verdict: Verdict


@dataclass(frozen=True)
class Table:
    """All variants on one task and model. The first result is the baseline."""

    task: str
    model: str
    metric: str
    signature: str
    #: The name under which the store keeps these scores.
    stored_as: str
    #: Whether the service failed on so many items that no winner is named.
    is_inconclusive: bool
    #: Whether scores run from 0 to 1 and are shown as percentages.
    is_share: bool
    is_translation: bool
    results: list[Result]
    #: Each format against Vanilla with the same examples, and each Vanilla against the baseline.
    comparisons: list[Comparison]
    #: The remaining variants against the baseline, for choosing the winner.
    against_baseline: list[Comparison]
    notes: list[str]

    def comparison(self, result: Result) -> Comparison | None:
        return next((one for one in self.comparisons if one.variant == result.variant), None)

    @property
    def winning(self) -> Comparison | None:
        """The largest gain that was shown over the baseline, if any was."""
        gains = [
            one
            for one in (*self.comparisons, *self.against_baseline)
            if one.verdict == "better" and one.baseline == self.results[0].variant
        ]
        return max(gains, key=lambda one: one.difference, default=None)

    @property
    def winner(self) -> Result:
        """The variant with that gain, or else the baseline."""
        best = self.winning or self.results[0]
        return next(one for one in self.results if one.variant == best.variant)
