"""Any metric as a mean of item scores, and confidence bounds on the difference of two means."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from ensprompt_chains import InputError
from evaluators.metrics.base import Array
from evaluators.results.statistics import Aggregate, as_rows, is_zero_or_one


@dataclass(frozen=True)
class Sample:
    """Several variants' scores on the same items, summed over each cluster of repeats."""

    n: int
    scores: list[float]
    #: Variants x clusters. A variant's row adds up to `n` times its score.
    totals: Array
    #: The number of items in each cluster; for a corpus metric, their weight.
    sizes: Array
    #: Each variant's lowest and highest item score; 0 and 1 for shares.
    ranges: list[tuple[float, float]]
    #: For each variant, whether its items are right or wrong, and none repeats another.
    is_binary: list[bool]

    @classmethod
    def of(
        cls, statistics: Iterable[ArrayLike], aggregate: Aggregate, clusters: ArrayLike | None
    ) -> Self:
        variants = [as_rows(one) for one in statistics]
        if len({rows.shape for rows in variants}) != 1:
            raise InputError(
                f"The variants have {' and '.join(str(len(rows)) for rows in variants)} scores. "
                "A paired comparison needs one of each for every item."
            )
        n = len(variants[0])
        _, groups = np.unique(np.arange(n) if clusters is None else clusters, return_inverse=True)
        if len(groups) != n:
            raise InputError(f"There are {n} items but {len(groups)} ids. Give one for each item.")
        scores = [float(aggregate(rows.sum(0), n)) for rows in variants]
        values = [aggregate(rows, 1) for rows in variants]
        ranges = [_range(one) for one in values]
        is_mean = np.allclose([one.mean() for one in values], scores, rtol=1e-10, atol=0)
        weights = np.ones(n) if is_mean else _corpus_weights(variants)
        if not is_mean:
            values = [_contributions(rows, aggregate, weights) for rows in variants]
        sizes = np.bincount(groups, weights).astype(float)
        return cls(
            n=n,
            scores=scores,
            totals=np.array([np.bincount(groups, one) for one in values]),
            sizes=sizes,
            ranges=[(min(a, one), max(b, one)) for (a, b), one in zip(ranges, scores, strict=True)],
            is_binary=[len(sizes) == n and is_zero_or_one(one[:, None]) for one in values],
        )

    def changes(self, baseline: int, candidate: int) -> Array:
        """The candidate's gain in each cluster. Rounding error is no change."""
        changes: Array = self.totals[candidate] - self.totals[baseline]
        changes[np.abs(changes) < 1e-9 * self.span(baseline, candidate)] = 0
        return changes

    def span(self, *variants: int) -> float:
        """The largest difference that these variants' scores could have."""
        lows, highs = zip(*(self.ranges[i] for i in variants), strict=True)
        return float(max(highs) - min(lows))

    def difference(self, baseline: int, candidate: int) -> "Difference":
        changes, span = self.changes(baseline, candidate), self.span(baseline, candidate)
        squares, size_squares = float(changes @ changes), float(self.sizes @ self.sizes)
        return Difference(
            value=self.scores[candidate] - self.scores[baseline],
            n=self.n,
            clusters=len(changes),
            changed=int(np.count_nonzero(changes)),
            span=span,
            step=squares / float(np.abs(changes).sum())
            if squares
            else span * size_squares / self.n,
            squares=squares,
            size_products=float(changes @ self.sizes),
            size_squares=size_squares,
        )


@dataclass(frozen=True)
class Difference:
    """The difference of two scores, with the sums over clusters that its variance needs."""

    value: float
    n: int
    clusters: int
    #: The number of clusters in which the two differ.
    changed: int
    span: float
    #: The size of a typical change: 1 for right-or-wrong scores.
    step: float
    squares: float
    size_products: float
    size_squares: float

    def statistic(self, null: float = 0) -> float:
        """The score statistic for a true difference of `null`. At zero it is McNemar's z."""
        shifted = self.squares - 2 * null * self.size_products + null**2 * self.size_squares
        variance = max(shifted, self._tango_variance(null))
        return self.n * abs(self.value - null) / math.sqrt(variance) if variance > 0 else 0.0

    def interval(self, critical: float) -> tuple[float, float]:
        """The true differences at which the statistic is at most `critical`."""
        return self._bound(-self.span, critical), self._bound(self.span, critical)

    def worst_case(self, critical: float) -> float:
        """A lower bound for non-inferiority. It allows for rare failures that no item showed."""
        unseen = critical**2 / (self.n**2 / self.size_squares + critical**2)
        return min(
            self._bound(-self.span, critical), self.value - unseen * (self.span + self.value)
        )

    def growth_to_significance(self, critical: float) -> float:
        """How many times these items it would take, if the difference stays as it is."""
        if not (z := self.statistic()):
            return math.inf
        # Solves z * sqrt(growth) - 1 / sqrt(changed * growth) = critical; the second term is the
        # continuity correction.
        correction = 4 * z / math.sqrt(max(self.changed, 1))
        return ((critical + math.sqrt(critical**2 + correction)) / (2 * z)) ** 2

    def resized(self, n: int) -> Self:
        """The same difference on another number of items like these."""
        growth = n / self.n
        return replace(
            self,
            n=n,
            clusters=round(self.clusters * growth),
            changed=round(self.changed * growth),
            squares=self.squares * growth,
            size_products=self.size_products * growth,
            size_squares=self.size_squares * growth,
        )

    def _bound(self, far: float, critical: float) -> float:
        near = self.value
        # Zero is tried first, so that the bound always agrees with the test.
        if near * far < 0:
            near, far = (near, 0.0) if self.statistic() > critical else (0.0, far)
        if self.statistic(far) <= critical:
            return far
        return optimize.brentq(
            lambda null: self.statistic(null) - critical, near, far, xtol=1e-13 * self.span
        )

    def _tango_variance(self, null: float) -> float:
        """Tango (1998), for gains and losses of one step each. Few changes do not shrink it."""
        if self.n * abs(null) >= self.clusters * self.step:
            return 0.0
        shift = self.n * null / (self.clusters * self.step)
        changed, net = self.squares / self.step**2, self.n * self.value / self.step
        linear = (2 * self.clusters - net) * shift - changed
        root = math.sqrt(
            max(linear**2 + 4 * self.clusters * (changed - net) * shift * (1 - shift), 0)
        )
        return self.step**2 * ((root - linear) / 2 + self.clusters * shift * (1 - shift))


def _corpus_weights(variants: list[Array]) -> Array:
    """A corpus metric adds up counts, so an item weighs as much as it adds. The mean is one."""
    counts = np.sum([np.abs(rows).sum(1) for rows in variants], axis=0)
    return np.asarray(counts / counts.mean())


def _contributions(rows: Array, aggregate: Aggregate, weights: Array) -> Array:
    """Numbers whose mean is the corpus score: its weighted jackknife pseudo-values."""
    n, totals = len(rows), rows.sum(0)
    score = float(aggregate(totals, n))
    influence = np.nan_to_num(n * (score - aggregate(totals - rows, n - 1)))
    return np.asarray(influence + weights * (score - influence.mean()))


def _range(values: Array) -> tuple[float, float]:
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    return (0.0, 1.0) if 0 <= low <= high <= 1 else (low, high)


def normal_draws(terms: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's sum under standard normal weights that all rows share: rows x count."""
    values, vectors = np.linalg.eigh(terms @ terms.T)
    root = vectors * np.sqrt(values.clip(min=0)) @ vectors.T
    return np.asarray(root @ rng.standard_normal((len(terms), count)))
