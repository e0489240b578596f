"""Whether a chain is worse than its baseline: a non-inferiority test with three outcomes."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from evaluators.metrics.base import Array
from evaluators.results.advice import check_margin, more_items
from evaluators.results.differences import Difference, Sample
from evaluators.results.family import CRITICAL_Z, max_t
from evaluators.results.statistics import MAX_ITEMS, Aggregate, mean

# A neural metric's last digits differ between machines.
_NOISE = 1e-6


@dataclass(frozen=True)
class RegressionTest:
    verdict: Literal["pass", "worse", "unclear"]
    n: int
    baseline_score: float
    score: float
    #: The ends of the 95% interval of the score minus the baseline's.
    low: float
    high: float
    #: The positions of the items that got worse, the largest drop first.
    broken: list[int]
    improved: int
    #: If it is unclear, how many more items like these would decide; None if too many.
    more_items: int | None


def regression_test(
    before: Array,
    after: Array,
    margin: float,
    *,
    aggregate: Aggregate = mean,
    clusters: ArrayLike | None = None,
) -> RegressionTest:
    check_margin(margin)
    sample = Sample.of((before, after), aggregate, clusters)
    difference, (test,) = sample.difference(0, 1), max_t(sample, [(0, 1)])
    changes, noise = aggregate(after, 1) - aggregate(before, 1), _NOISE * difference.span
    broken = np.argsort(changes, kind="stable")[: np.count_nonzero(changes < -noise)]
    low = min(test.low, difference.worst_case(CRITICAL_Z))
    # A corpus score can fall although no item's own score does.
    is_intact = not len(broken) and difference.value >= -noise
    passes = is_intact or low > -margin
    return RegressionTest(
        verdict="pass" if passes else "worse" if test.high < 0 else "unclear",
        n=sample.n,
        baseline_score=sample.scores[0],
        score=sample.scores[1],
        low=low,
        high=test.high,
        broken=broken.tolist(),
        improved=int(np.count_nonzero(changes > noise)),
        more_items=None if passes or test.high < 0 else _items_to_decide(difference, margin),
    )


def _items_to_decide(difference: Difference, margin: float) -> int | None:
    """Until the drop is shown to be real, or else to be within the margin."""
    to_fail = difference.growth_to_significance(CRITICAL_Z) if difference.value < 0 else math.inf
    sizes = np.geomspace(difference.n + 1, max(MAX_ITEMS, difference.n) + 1, 400).astype(int)
    to_pass = (
        n / difference.n
        for n in sizes.tolist()
        if difference.resized(n).worst_case(CRITICAL_Z) > -margin
    )
    growth = next(to_pass, math.inf) if difference.value > -margin else math.inf
    return more_items(difference.n, min(growth, to_fail))
