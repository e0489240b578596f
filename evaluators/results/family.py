"""Several paired comparisons at once, corrected by max-T permutation (Westfall and Young, 1993)."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ensprompt_chains import InputError
from evaluators.metrics.base import Array
from evaluators.results.differences import Difference, Sample, normal_draws
from evaluators.results.statistics import (
    ALPHA,
    Aggregate,
    PairedComparison,
    fewest_changes,
    mean,
)

#: The two-sided critical value of a single comparison.
CRITICAL_Z = float(special.ndtri(1 - ALPHA / 2))
_SWAPS = 9_999
_MAX_SWAPPED = 256  # The sum over any further, lighter clusters is as good as normal.
# Shared signs are exact for one pair, but for several only if their gains are jointly symmetric.
# Skewed scores then err 5.5% of the time. Right-or-wrong scores have slack from their ties.
_SKEW_ALLOWANCE = 1.15
_TIE = 1e-7

Pair = tuple[int, int]


@dataclass(frozen=True)
class FamilyComparison(PairedComparison):
    """Its p-value, interval and smallest detectable difference allow for the whole family."""

    uncorrected_p_value: float


class TaskScores(NamedTuple):
    """Some variants' statistics on one task. Items with equal ids, in any task, are one item."""

    variants: Sequence[ArrayLike]
    ids: Sequence[Hashable]
    aggregate: Aggregate = mean


def paired_comparison(
    baseline_scores: ArrayLike,
    candidate_scores: ArrayLike,
    *,
    aggregate: Aggregate = mean,
    clusters: ArrayLike | None = None,
) -> PairedComparison:
    """Compare two systems on the same items, in the same order, as `compare_chains` would.

    For a corpus metric, give a row of statistics per item and its `aggregate`. Items that share a
    number in `clusters` are repeats of one: each counts in the difference, but not as evidence.
    """
    return max_t(Sample.of([baseline_scores, candidate_scores], aggregate, clusters), [(0, 1)])[0]


def compare_family(
    statistics: Mapping[str, Array],
    pairs: Sequence[tuple[str, str]],
    *,
    aggregate: Aggregate = mean,
    clusters: ArrayLike | None = None,
) -> list[FamilyComparison]:
    """For each (baseline, candidate), the candidate's score minus the baseline's.

    An interval excludes zero exactly when its p-value is at most `ALPHA`.
    """
    if not pairs:
        return []
    names = list(dict.fromkeys(name for pair in pairs for name in pair))
    sample = Sample.of((statistics[name] for name in names), aggregate, clusters)
    return max_t(sample, [(names.index(a), names.index(b)) for a, b in pairs])


def mean_gains(tasks: Sequence[TaskScores], pairs: Sequence[Pair]) -> list[FamilyComparison]:
    """Each pair's mean difference over the tasks. An interval covers new items, not new tasks."""
    if not tasks:
        raise InputError("A mean gain needs at least one task.")
    samples = [Sample.of(one.variants, one.aggregate, None) for one in tasks]
    n = sum(one.n for one in samples)
    numbers: dict[Hashable, int] = {}
    if any(len(one.ids) != sample.n for one, sample in zip(tasks, samples, strict=True)):
        raise InputError("Each task needs one id for each of its items.")
    groups = [numbers.setdefault(key, len(numbers)) for one in tasks for key in one.ids]
    # Every task weighs the same, however many items it has.
    weights = np.concatenate([np.full(one.n, n / len(tasks) / one.n) for one in samples])
    totals = np.hstack([one.totals for one in samples]) * weights
    sizes = np.concatenate([one.sizes for one in samples]) * weights
    count = len(totals)
    pooled = Sample(
        n=n,
        scores=np.mean([one.scores for one in samples], axis=0).tolist(),
        totals=np.array([np.bincount(groups, row) for row in totals]),
        sizes=np.bincount(groups, sizes).astype(float),
        ranges=[(0, float(np.mean([one.span(*range(count)) for one in samples])))] * count,
        is_binary=[False] * count,
    )
    return [replace(one, n=len(numbers)) for one in max_t(pooled, pairs)]


def max_t(sample: Sample, pairs: Sequence[Pair]) -> list[FamilyComparison]:
    """`compare_family`, for variants that are named by their position in a sample."""
    differences = {pair: sample.difference(*pair) for pair in pairs}
    scales = {pair: math.sqrt(one.squares) for pair, one in differences.items() if one.changed}
    swapped, normal = _null_sums(sample, scales)
    uncorrected = dict.fromkeys(pairs, 1.0)
    largest, largest_normal = np.zeros(_SWAPS), np.zeros(_SWAPS)
    for pair, null, normal_null in zip(
        scales, _statistics(swapped, scales), _statistics(normal, scales), strict=True
    ):
        one = differences[pair]
        uncorrected[pair] = _mcnemar_p(one) if _is_exact(sample, pair) else _p_value(null, one)
        np.maximum(largest, null, out=largest)
        np.maximum(largest_normal, normal_null, out=largest_normal)
    # With few changes the swaps take few values, which say little about a difference that is not 0.
    critical = max(CRITICAL_Z, float(np.quantile(largest_normal, 1 - ALPHA)))

    def compared(pair: Pair) -> FamilyComparison:
        one, own, is_exact = differences[pair], uncorrected[pair], _is_exact(sample, pair)
        # Bonferroni's bound keeps an exact p-value exact where there is nothing to correct for.
        joint = _p_value(largest, one) * (1 if is_exact else _SKEW_ALLOWANCE)
        p_value = min(max(joint, own), own * max(len(scales), 1), 1.0)
        agreeing = _agreeing(critical, one.statistic(), p_value)
        low, high = one.interval(agreeing)
        return FamilyComparison(
            difference=one.value,
            low=low,
            high=high,
            p_value=p_value,
            n=sample.n,
            test="exact McNemar" if is_exact else "paired permutation",
            detectable=_detectable(one, agreeing, p_value, is_exact=is_exact),
            uncorrected_p_value=own,
        )

    return [compared(pair) for pair in pairs]


def _null_sums(sample: Sample, scales: Mapping[Pair, float]) -> tuple[Array, Array]:
    """Each variant's total under random signs, and under normal weights: variants x draws.

    All pairs get the same signs, which is how the correction learns of their correlation.
    """
    leverage = np.zeros(len(sample.sizes))
    for pair, scale in scales.items():
        np.maximum(leverage, np.abs(sample.changes(*pair)) / scale, out=leverage)
    order = np.argsort(-leverage, kind="stable")[: np.count_nonzero(leverage)]
    terms = (sample.totals - sample.totals[0])[:, order]
    heavy, light = terms[:, :_MAX_SWAPPED], terms[:, _MAX_SWAPPED:]
    rng = np.random.default_rng(0)
    swaps = rng.integers(2, size=(heavy.shape[1], _SWAPS), dtype=bool)
    rest = normal_draws(light, _SWAPS, rng)
    swapped = heavy.sum(1, keepdims=True) - 2 * heavy @ swaps.astype(float)
    return swapped + rest, normal_draws(heavy, _SWAPS, rng) + rest


def _statistics(sums: Array, scales: Mapping[Pair, float]) -> Iterator[Array]:
    return (np.abs(sums[b] - sums[a]) / scale for (a, b), scale in scales.items())


def _is_exact(sample: Sample, pair: Pair) -> bool:
    return all(sample.is_binary[i] for i in pair)


def _p_value(null: Array, one: Difference) -> float:
    return (1 + int(np.count_nonzero(null >= one.statistic() - _TIE))) / (len(null) + 1)


def _mcnemar_p(one: Difference) -> float:
    fewer = round(one.changed - one.n * abs(one.value)) // 2
    return min(2 * float(special.bdtr(fewer, one.changed, 0.5)), 1.0)


def _agreeing(critical: float, statistic: float, p_value: float) -> float:
    """The family's critical value, or in a borderline case the one that the p-value implies."""
    is_significant = p_value <= ALPHA
    if is_significant == (statistic > critical):
        return critical
    implied = statistic * CRITICAL_Z / float(special.ndtri(1 - min(p_value, 0.5) / 2))
    return min(implied, statistic * (1 - _TIE)) if is_significant else max(implied, statistic)


def _detectable(
    one: Difference, critical: float, p_value: float, *, is_exact: bool
) -> float | None:
    """With as many changes as were seen, or else the fewest that can be significant."""
    fewest = fewest_changes(2 * float(special.ndtr(-critical)))
    if one.changed < fewest and p_value > ALPHA:
        return fewest * one.step / one.n if fewest <= one.clusters and one.step else None
    total = critical * math.sqrt(one.squares)
    if is_exact:  # Gains less losses moves in steps of two.
        total = one.changed - 2 * (math.ceil((one.changed - total) / 2) - 1)
    return total / one.n
