"""A paired race, with a Gaussian process that shares evidence among similar candidates."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from evaluators.metrics.base import Array

# These were chosen on simulated grids and on benchmarks/grids/trec.jsonl.
_ROUNDS = 12
_FIRST_ROUND_CANDIDATES = 16
# The variance of the candidates' true means, as a share of that of one score.
_BETWEEN_CANDIDATES = 0.08
# How much of a candidate's quality, and of its noise on one item, follows from its traits.
_SHARED_QUALITY = 0.8
_SHARED_NOISE = 0.5

# The penalty for twice the cost, in standard deviations of a score: up to half a point of accuracy.
_PRICE_OF_DOUBLING = 0.01
# How far ahead a favourite is believed to be, in the same unit: about ten points of accuracy.
_HEAD_START = 0.25


class Round(NamedTuple):
    """How many candidates run, and the items that they all answer."""

    candidates: int
    positions: range


class RoundScores(NamedTuple):
    """A row for each candidate and a column for each item."""

    scores: Array
    costs: Array


def schedule(candidates: int, items: int, budget: int) -> list[Round]:
    """Rounds of equal cost, with ever fewer candidates on ever more items."""
    rounds, used = [], 0
    for number, width in enumerate(np.geomspace(_FIRST_ROUND_CANDIDATES, 2, _ROUNDS).round()):
        calls = budget // (_ROUNDS - number)
        # Where items are scarcer than calls, more candidates share each one.
        size = min(max(int(width), budget // max(items - used, 1)), candidates, calls)
        if size > 1 and (count := min(calls // size, items - used)):
            rounds.append(Round(size, range(used, used + count)))
            budget, used = budget - size * count, used + count
    return rounds


def race(
    traits: Sequence[Sequence[Hashable]],
    rounds: Sequence[Round],
    play: Callable[[list[int], range], RoundScores],
    favourites: Sequence[int] = (),
    groups: Sequence[Hashable] = (),
) -> int:
    """The winner's index. `play` scores the candidates that it is given on some items.

    `favourites` usually win. They start ahead, and one of them runs in every round.
    The candidates' `groups` get equal shares of the other calls in the first half of the rounds.
    """
    is_favourite = np.isin(np.arange(len(traits)), favourites)
    kernel = np.mean(list(map(_matches, zip(*traits, strict=True))), axis=0)
    posterior = _Posterior(kernel, prior=np.where(is_favourite, _HEAD_START, 0.0))
    rng, spread = np.random.default_rng(0), 1.0
    spent, asked, group_calls = np.zeros((3, len(traits)))
    same_group = _matches(groups or [None] * len(traits))
    seen: list[Array] = []
    for number, (size, positions) in enumerate(rounds):
        # Thompson sampling, with shrinking variance: a loser can come back early on, and only
        # the leaders run at the end.
        deviation = spread * (1 - number / len(rounds))
        running: list[int] = []
        for sample in posterior.means(spread) + deviation * posterior.errors(size, rng):
            sample[running] = -np.inf
            if favourites and not running:
                sample[~is_favourite] = -np.inf
            elif number < len(rounds) / 2:
                sample[group_calls > group_calls[np.isfinite(sample)].min()] = -np.inf
                group_calls += len(positions) * same_group[sample.argmax()]
            running.append(int(sample.argmax()))
        scores, costs = play(running, positions)
        if not scores.size:
            continue
        posterior.observe(running, scores)
        seen.append(scores.ravel())
        spread = float(np.concatenate(seen).std()) or 1.0
        spent[running] += costs.sum(1)
        asked[running] += scores.shape[1]
    if not (tried := asked.nonzero()[0]).size:
        return 0
    price = _PRICE_OF_DOUBLING * spread * np.log2(1 + spent[tried] / asked[tried])
    return int(tried[(posterior.means(spread)[tried] - price).argmax()])


class _Posterior:
    """A Gaussian process over the candidates' mean scores."""

    def __init__(self, kernel: Array, prior: Array) -> None:
        """`prior` has their expected means, in standard deviations of a score."""

        def blend(shared: float) -> Array:
            return shared * kernel + (1 - shared) * np.eye(len(kernel))

        self._noise = blend(_SHARED_NOISE)
        self._precision = np.linalg.inv(_BETWEEN_CANDIDATES * blend(_SHARED_QUALITY))
        self._evidence, self._prior = np.zeros(len(kernel)), self._precision @ prior

    def observe(self, candidates: list[int], scores: Array) -> None:
        block = np.ix_(candidates, candidates)
        weights = np.linalg.inv(self._noise[block])
        # Only differences on the same item count: its difficulty is removed, whatever its size.
        totals = weights.sum(0)
        weights -= np.outer(totals, totals) / totals.sum()
        self._precision[block] += scores.shape[1] * weights
        self._evidence[candidates] += weights @ scores.sum(1)

    def means(self, spread: float) -> Array:
        """Where one score has a standard deviation of `spread`."""
        return np.linalg.solve(self._precision, self._evidence + spread * self._prior).astype(float)

    def errors(self, count: int, rng: np.random.Generator) -> Array:
        """Draws of the true less the estimated means, in standard deviations of a score."""
        root = np.linalg.cholesky(self._precision)
        return np.linalg.solve(root.T, rng.normal(size=(len(root), count))).T.astype(float)


def _matches(values: Sequence[Hashable]) -> Array:
    numbers = {value: number for number, value in enumerate(values)}
    codes = [numbers[value] for value in values]
    return np.equal.outer(codes, codes).astype(float)
