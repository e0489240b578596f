"""From scored cells to a table: results on the same items, paired comparisons, and advice."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from evaluators.metrics.base import Array, Metric
from evaluators.results.advice import Advice, advise, cheapest_within
from evaluators.results.costs import common_measure, costs
from evaluators.results.family import compare_family
from evaluators.results.scoring import ScoredCell, with_worst_scores
from evaluators.results.statistics import ALPHA, PairedComparison
from evaluators.results.summaries import label_outcomes, notes_on, summarize
from evaluators.results.tables import (
    Cheapest,
    Comparison,
    ItemScores,
    Result,
    Subject,
    Table,
    Verdict,
)
from evaluators.store.rows import Reporting
from evaluators.tasks.task import Item, question_numbers

#: Past this share of the items, faults of the service could have decided the outcome.
MAX_LEFT_OUT = 0.1
_DEFAULT_MARGIN = 0.02


def tabulate(
    cells: Sequence[ScoredCell],
    items: Sequence[Item],
    metric: Metric,
    signature: str,
    stored_as: str,
    reporting: Reporting,
) -> Table:
    """The table for one task. The reference rows are among the cells."""
    variants = [one for one in cells if not one.cell.row.is_reference]
    task, outcomes = variants[0].cell.task, _outcomes(cells, items, metric)
    clusters = question_numbers((items[i] for i in outcomes.shared), task.input_keys)
    lost = {i for one in variants for i in one.errors if i not in one.answers}
    is_inconclusive = len(lost) > MAX_LEFT_OUT * (len(lost) + len(outcomes.shared))

    rows = [summarize(name, outcomes, clusters, metric, reporting) for name in outcomes.cells]
    results = [one for one in rows if not outcomes.cells[one.name][0].cell.row.is_reference]
    references = [one for one in rows[len(results) :] if one.n]
    judge = _Judge([one for one in results if one.n], outcomes, clusters, metric, is_inconclusive)
    nearest = {one.name: _nearest_baseline(one, results) for one in results}
    tested = judge.compare(
        [(baseline, one) for one in results[1:] for baseline in (nearest[one.name], results[0])]
    )
    alone = [one for one in references if one.is_classifier]
    allows_classifier = reporting.allows_classifier or any(one.is_classifier for one in results)
    # The examples alone are a classifier, so they are never advised in a comparison of prompts.
    rivals = alone if allows_classifier else []
    challenges = judge.compare([(one, rival) for rival in rivals for one in results])
    advice = judge.advise(results[0], rivals, [*tested, *challenges])
    advises_examples = any(advice and one.name == advice.variant for one in rivals)
    return Table(
        task=task.name,
        model=", ".join(dict.fromkeys(one.model for one in results)),
        metric=metric.name,
        signature=signature,
        stored_as=stored_as,
        is_inconclusive=is_inconclusive,
        is_share=metric.is_share,
        is_loss=metric.is_loss,
        is_translation=task.target_language is not None,
        results=results,
        comparisons=[one for one in tested if one.against == nearest[one.name].name],
        against_baseline=[one for one in tested if one.against != nearest[one.name].name],
        references=references,
        against_examples=judge.compare([(fitted, one) for fitted in alone for one in results]),
        examples_against_baseline=[one for one in challenges if one.against == results[0].name],
        allows_classifier=allows_classifier,
        advice=advice,
        cheapest=None if advises_examples else judge.cheapest(reporting.margin),
        notes=notes_on(variants, repeats=len(clusters) - len(set(clusters))),
        outcomes=outcomes,
    )


def verdict_on(test: PairedComparison, *, is_loss: bool) -> Verdict:
    if test.p_value > ALPHA:
        return "no detectable difference"
    return "worse" if (test.difference > 0) == is_loss else "better"


def _outcomes(cells: Sequence[ScoredCell], items: Sequence[Item], metric: Metric) -> ItemScores:
    floored = with_worst_scores([one.statistics for one in cells])
    cells = [replace(one, statistics=rows) for one, rows in zip(cells, floored, strict=True)]
    described = {(one.cell.row.variant.name, one.cell.row.model) for one in cells}
    needs_models = len({variant for variant, _ in described}) < len(described)
    seeds: dict[str, list[ScoredCell]] = {}
    for one in sorted(cells, key=lambda one: one.cell.row.is_reference):
        row = one.cell.row
        model = f"{row.model}: " if needs_models and row.variant.format else ""
        seeds.setdefault(model * (not row.is_reference) + row.variant.name, []).append(one)
    # Seeds repeat the same items, so they are averaged per item and do not multiply n.
    means = {
        name: np.mean(np.broadcast_arrays(*(one.statistics for one in group)), axis=0)
        for name, group in seeds.items()
    }
    # All variants are scored on the same items, so that a difference is that of their scores.
    known = {name: ~np.isnan(rows[:, 0]) for name, rows in means.items()}
    begun = [
        one for name, one in known.items() if one.any() and not seeds[name][0].cell.row.is_reference
    ]
    shared = np.flatnonzero(np.all(begun, axis=0)).tolist() if begun else []
    statistics = {
        name: means[name][shared] for name in seeds if shared and known[name][shared].all()
    }
    has_labels = cells[0].cell.task.kind in ("label", "yes_no") and not metric.takes_objects
    labels = {name: label_outcomes(seeds[name], items, shared) for name in statistics if has_labels}
    return ItemScores(items, seeds, shared, statistics, metric.aggregate, labels)


def _nearest_baseline(result: Result, results: Sequence[Result]) -> Result:
    """Vanilla with all else the same, so that a difference is the format's alone. For Vanilla
    itself, the same variant on the first model. Or else the table's baseline.
    """

    def all_else(one: Result) -> tuple[object, ...]:
        return one.model, one.instruction, one.selector, one.k, one.cot

    alike = (
        one
        for one in results
        if one.format == "vanilla" != result.format and all_else(one) == all_else(result)
    )
    twin = next(one for one in results if one.variant == result.variant)
    return next(alike, results[0] if twin is result else twin)


@dataclass(frozen=True)
class _Judge:
    """Tests and advises on the variants that have scores."""

    results: Sequence[Result]
    outcomes: ItemScores
    clusters: Sequence[int]
    metric: Metric
    is_inconclusive: bool

    def compare(self, pairs: Sequence[tuple[Result, Result]]) -> list[Comparison]:
        """Each (baseline, variant), corrected together."""
        scored = {(a.name, b.name): (a, b) for a, b in pairs if a.n and b.n}
        tests = compare_family(
            self.outcomes.statistics,
            list(scored),
            aggregate=self.metric.aggregate,
            clusters=self.clusters,
        )
        return [
            Comparison(
                **{one.name: getattr(result, one.name) for one in fields(Subject)},
                **vars(test),
                baseline=baseline.variant,
                against=baseline.name,
                left_out=len(self.outcomes.items) - test.n,
                verdict="inconclusive"
                if self.is_inconclusive
                else verdict_on(test, is_loss=self.metric.is_loss),
            )
            for (baseline, result), test in zip(scored.values(), tests, strict=True)
        ]

    def advise(
        self, baseline: Result, references: Sequence[Result], tested: Sequence[Comparison]
    ) -> Advice | None:
        """A user's own prompt or chain stays until another is shown to be better.

        One of these `references` has to score higher than every variant.
        """
        if not self._can_choose:
            return None
        return advise(
            self._statistics | {one.name: self.outcomes.statistics[one.name] for one in references},
            costs(self.results, common_measure(self.results)),
            incumbent=baseline.name if baseline.n and baseline.is_users_own else None,
            shown_better=[
                one.name
                for one in tested
                if (one.against, one.verdict) == (baseline.name, "better")
            ],
            aggregate=self.metric.merit,
            clusters=self.clusters,
        )

    def cheapest(self, margin: float | None) -> Cheapest | None:
        """None where costs are equal, or where a margin in the metric's units is not known."""
        if not self._can_choose or (margin is None and not self.metric.is_share):
            return None
        margin = _DEFAULT_MARGIN if margin is None else margin
        known = costs(self.results, measure := common_measure(self.results))
        if len(set(known.values())) < 2:
            return None
        name = cheapest_within(
            self._statistics,
            known,
            margin,
            aggregate=self.metric.merit,
            clusters=self.clusters,
        )
        return Cheapest(name, margin, measure)

    @property
    def _can_choose(self) -> bool:
        return len(self.results) > 1 and not self.is_inconclusive

    @property
    def _statistics(self) -> dict[str, Array]:
        return {one.name: self.outcomes.statistics[one.name] for one in self.results}
