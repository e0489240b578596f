"""A score's interval, and the smallest difference that some items can show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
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


def detectable_difference(
    n: int, comparisons: int = 1, *, disagreement: float = TYPICAL_DISAGREEMENT
) -> float | None:
    """The smallest difference in accuracy that `n` items would show, before any is scored.

    `disagreement` is the share of items that only one of two variants gets right. None if no
    difference would be significant.
    """
    alpha = ALPHA / max(comparisons, 1)
    changed = max(round(disagreement * n), fewest_changes(alpha))
    tails = stats.binom.cdf(np.arange(changed), changed, 0.5)
    most_losses = np.searchsorted(tails, alpha / 2, "right") - 1
    return float(changed - 2 * most_losses) / n if changed <= n else None


def fewest_changes(alpha: float) -> int:
    """How many items must change, all in one direction, for a two-sided p of at most `alpha`."""
    return int(np.ceil(np.log2(2 / alpha)))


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
