"""Intervals and paired tests. Every figure is a function of the scores alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ensprompt_chains import InputError
from evaluators.metrics.base import Array

ALPHA = 0.05
#: The share of items that two prompts are assumed to disagree on, until they have been run.
TYPICAL_DISAGREEMENT = 0.2
#: A question that would need more items than this is reported as one that cannot be settled.
MAX_ITEMS = 100_000
SWAPS = 9_999
_RESAMPLES = 2_000
_BLOCK = 2_000_000  # Random numbers held at once.

# (statistics summed over items, the number of items) -> scores
Aggregate = Callable[[Array, int], Array]


class Estimate(NamedTuple):
    """A score with its 95% interval, if the items give one."""

    score: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class PairedComparison:
    """The candidate's score minus the baseline's, with its 95% interval and two-sided p-value."""

    difference: float
    low: float
    high: float
    p_value: float
    n: int
    test: str
    #: The smallest difference that would have been significant; None if no difference would.
    detectable: float | None


def mean(totals: Array, count: int) -> Array:
    return totals[..., 0] / count


def estimate(
    scores: ArrayLike,
    *,
    aggregate: Aggregate = mean,
    clusters: ArrayLike | None = None,
    bounds: tuple[float, float] | None = None,
) -> Estimate:
    """Wilson's interval for right-or-wrong scores, else a bootstrap interval.

    `clusters` numbers the items, so that repeats of one share a number. `bounds` are the metric's.
    """
    rows = as_rows(scores)
    n = len(rows)
    score = float(aggregate(rows.sum(0), n))
    if is_zero_or_one(rows):
        interval = stats.binomtest(int(rows.sum()), n).proportion_ci(1 - ALPHA, method="wilson")
        return Estimate(score, *_widened(score, (interval.low, interval.high), clusters, (0, 1)))
    ends = _bootstrap(rows, lambda totals: aggregate(totals, n))
    if bounds is None and 0 <= rows.min() <= rows.max() <= 1 and aggregate(rows, 1).max() <= 1:
        bounds = 0, 1
    if bounds is None and np.isclose(*ends, rtol=1e-12, atol=0):
        return Estimate(score, None, None)  # Nothing says how far off another item could score.
    if bounds and np.isclose(*ends):
        # No resample holds an outcome that no item had. By Wilson, this share of items still may.
        unseen = 1 / (1 + n / stats.norm.ppf(ALPHA / 2) ** 2)
        ends = score + unseen * (bounds[0] - score), score + unseen * (bounds[1] - score)
    return Estimate(score, *_widened(score, ends, clusters, bounds))


def paired_comparison(
    baseline_scores: ArrayLike,
    candidate_scores: ArrayLike,
    *,
    aggregate: Aggregate = mean,
    alpha: float = ALPHA,
    clusters: ArrayLike | None = None,
) -> PairedComparison:
    """Compare two systems on the same items, in the same order.

    Right-or-wrong scores get McNemar's exact test, and others a paired permutation test. For a
    corpus metric, give a row of statistics per item and its `aggregate`. `alpha` is the level
    that `detectable` refers to. Items that share a number in `clusters` are repeats of one: each
    counts in the difference, but they are permuted together and widen the interval.
    """
    baseline, candidate = as_rows(baseline_scores), as_rows(candidate_scores)
    if baseline.shape != candidate.shape:
        raise InputError(
            f"The baseline has {len(baseline)} scores and the candidate {len(candidate)}. "
            "A paired comparison needs one of each for every item."
        )
    n = len(baseline)
    _, groups = np.unique(np.arange(n) if clusters is None else clusters, return_inverse=True)
    is_binary = is_zero_or_one(baseline) and is_zero_or_one(candidate)
    if is_binary:
        gains, losses = int((candidate > baseline).sum()), int((candidate < baseline).sum())
        exact = _mcnemar(gains, losses, n, alpha)
        if groups.max() == n - 1:
            return exact
    permuted = _resampled(baseline, candidate, groups, aggregate, alpha)
    ends = (exact.low, exact.high) if is_binary else (permuted.low, permuted.high)
    low, high = _widened(permuted.difference, ends, groups, (-1, 1) if is_binary else None)
    return replace(permuted, low=low, high=high)


def detectable_difference(
    n: int, comparisons: int = 1, *, disagreement: float = TYPICAL_DISAGREEMENT
) -> float | None:
    """The smallest difference in accuracy that `n` items would show, before any is scored.

    `disagreement` is the share of items that only one of two variants gets right. None if no
    difference would be significant.
    """
    return _mcnemar_detectable(round(disagreement * n), n, ALPHA / max(comparisons, 1))


def fewest_changes(alpha: float) -> int:
    """How many items must change, all in one direction, for a two-sided p of at most `alpha`."""
    return int(np.ceil(np.log2(2 / alpha)))


def _mcnemar(gains: int, losses: int, n: int, alpha: float) -> PairedComparison:
    changed = gains + losses
    p_value = float(stats.binomtest(gains, changed).pvalue) if changed else 1.0
    # Bonett and Price (2012): Wald's interval, with one more gain and one more loss.
    up, down = (gains + 1) / (n + 2), (losses + 1) / (n + 2)
    margin = float(
        stats.norm.ppf(1 - ALPHA / 2) * np.sqrt((up + down - (up - down) ** 2) / (n + 2))
    )
    return PairedComparison(
        difference=(gains - losses) / n,
        low=max(up - down - margin, -1.0),
        high=min(up - down + margin, 1.0),
        p_value=p_value,
        n=n,
        test="exact McNemar",
        detectable=_mcnemar_detectable(changed, n, alpha),
    )


def _mcnemar_detectable(changed: int, n: int, alpha: float) -> float | None:
    changed = max(changed, fewest_changes(alpha))
    most_losses = (
        np.searchsorted(stats.binom.cdf(np.arange(changed), changed, 0.5), alpha / 2, "right") - 1
    )
    return float(changed - 2 * most_losses) / n if changed <= n else None


def _resampled(
    baseline: Array, candidate: Array, clusters: ArrayLike, aggregate: Aggregate, alpha: float
) -> PairedComparison:
    n = len(baseline)

    def gap(both: Array) -> Array:
        before, after = np.split(both, 2, axis=-1)
        return aggregate(after, n) - aggregate(before, n)

    pairs = np.hstack([baseline, candidate])
    totals = pairs.sum(0)
    difference = float(gap(totals))
    # Swapping an item's two scores moves their difference from one total to the other.
    by_cluster = np.zeros((np.max(clusters) + 1, baseline.shape[1]))
    np.add.at(by_cluster, np.asarray(clusters), candidate - baseline)
    moves, counts = np.unique(by_cluster, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    gaps = []
    for size in _blocks(SWAPS, len(counts)):
        moved = rng.binomial(counts, 0.5, (size, len(counts))) @ moves
        gaps.append(np.abs(gap(totals + np.hstack([moved, -moved]))))
    null = np.concatenate(gaps)
    tolerance = 1e-9 * max(abs(float(aggregate(baseline.sum(0), n))), abs(difference))
    p_value = (1 + int((null >= abs(difference) - tolerance).sum())) / (SWAPS + 1)
    threshold = float(np.quantile(null, 1 - alpha, method="higher"))
    return PairedComparison(
        difference,
        *_bootstrap(pairs, gap),
        p_value=p_value,
        n=n,
        test="paired permutation",
        detectable=threshold if null.max() > threshold + tolerance else None,
    )


def _widened(
    value: float,
    ends: tuple[float, float],
    clusters: ArrayLike | None,
    limits: tuple[float, float] | None,
) -> tuple[float, float]:
    """Repeats add no evidence, so an interval grows by the root of Kish's design effect."""
    sizes = np.bincount([0] if clusters is None else clusters)
    factor = np.sqrt((sizes**2).sum() / sizes.sum())
    low, high = np.clip(value + (np.array(ends) - value) * factor, *limits or (-np.inf, np.inf))
    return float(low), float(high)


def _bootstrap(rows: Array, statistic: Callable[[Array], Array]) -> tuple[float, float]:
    # scipy's bootstrap copies every resample; weighing the distinct rows needs only their sums.
    n = len(rows)
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    values = np.concatenate(
        [
            statistic(rng.multinomial(n, counts / n, size) @ distinct)
            for size in _blocks(_RESAMPLES, len(counts))
        ]
    )
    # Hesterberg (2015): plain percentiles are too narrow on small samples.
    freedom = max(n - 1, 1)
    tail = stats.norm.cdf(np.sqrt(n / freedom) * stats.t.ppf(ALPHA / 2, freedom))
    low, high = np.quantile(values, [tail, 1 - tail])
    return float(low), float(high)


def _blocks(total: int, width: int) -> Iterator[int]:
    size = max(_BLOCK // width, 1)
    return (min(size, total - start) for start in range(0, total, size))


def as_rows(scores: ArrayLike) -> Array:
    rows = np.asarray(scores, dtype=float)
    if not rows.size or not np.isfinite(rows).all():
        raise InputError("The scores are empty, or some are missing. Leave out the failed items.")
    return rows.reshape(len(rows), -1)


def is_zero_or_one(rows: Array) -> bool:
    return rows.shape[1] == 1 and bool(np.isin(rows, (0, 1)).all())
