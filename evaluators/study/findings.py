"""What a study found."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from evaluators.summary import Summary

Verdict = Literal["better", "worse", "no detectable difference"]


@dataclass(frozen=True, kw_only=True)
class Result(Summary):
    """One variant's score, averaged over its seeds. Counts of replies add up over the seeds."""

    task: str
    model: str
    variant: str
    format: str
    selector: str
    cot: bool
    #: Replies still to be asked for, in a run that was cut short.
    pending: int
    #: Prompts that lost examples to fit the model's context.
    shortened: int
    input_tokens: int
    output_tokens: int
    seed_scores: dict[int, float]
    #: The first seed's recipe, within the run folder.
    recipe: str | None
    #: Whether `load_recipe` needs the user's prompt too.
    needs_prompt: bool
    #: The arguments with which `few_shot_chain` returns the answers that were scored.
    reading: dict[str, Any]
    #: The store's cells, one per seed.
    cells: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A variant against its Vanilla baseline, on the items that both answered."""

    task: str
    model: str
    variant: str
    format: str
    selector: str
    cot: bool
    baseline: str
    n: int
    #: Items that one side or both did not answer.
    left_out: int
    difference: float
    low: float
    high: float
    #: Holm-corrected across the table's comparisons. The verdict rests on this.
    p_value: float
    uncorrected_p_value: float
    test: str
    verdict: Verdict
    #: The smallest difference that these items could have shown; None if they could show none.
    detectable: float | None


@dataclass(frozen=True)
class Table:
    """All variants on one task and model. The first result is the baseline."""

    task: str
    model: str
    metric: str
    signature: str
    #: The name under which the store keeps these scores.
    stored_as: str
    first_error: str | None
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


@dataclass(frozen=True)
class Findings:
    """A table for each task and model. Print it to read it."""

    tables: list[Table]
    folder: Path | None = None
    #: The title, start time and package versions.
    run: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        return [result for table in self.tables for result in table.results]

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for table in self.tables for comparison in table.comparisons]

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": list(map(asdict, self.results)),
            "comparisons": list(map(asdict, self.comparisons)),
            "against_baseline": [
                asdict(one) for table in self.tables for one in table.against_baseline
            ],
        }

    def __str__(self) -> str:
        from evaluators.report.text import findings_as_text

        return findings_as_text(self)

    __repr__ = __str__
