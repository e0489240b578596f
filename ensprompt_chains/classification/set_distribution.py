"""A softmax over every set of labels, as there is one over single labels.

A set's logit is the sum of its labels' logits plus a bias for its size (a cardinality potential:
Tarlow et al., arXiv 1210.4899). The sum over all sets takes time linear in the labels.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ensprompt_chains.classification.rows import Mask, Matrix

# Keeps the odds of the least likely label above zero.
_MAX_LOGIT_RANGE = 100.0
_TINY = 1e-200
_MAX_CELLS = 2**20  # Inputs times labels times sizes that are held at once.


class _Step(NamedTuple):
    """The sets of one size. Each is taken as a sequence of labels, in the columns' order."""

    #: The log of their summed odds.
    log_total: Matrix
    #: The share of that sum from the sets whose last label is this one.
    ending_at: Matrix
    #: The share from the sets whose last label comes before this one.
    ending_before: Matrix


class SetDistribution:
    """Each input's distribution over sets. A `Mask` of sets is True at each input's labels."""

    def __init__(self, logits: Matrix, size_bias: Matrix) -> None:
        """`size_bias`, for all inputs or for each, starts at size 0. -inf rules a size out."""
        self._logits = logits.clip(min=logits.max(axis=1, keepdims=True) - _MAX_LOGIT_RANGE)
        size_bias = size_bias[..., : logits.shape[1] + 1]
        self._max_size = size_bias.shape[-1] - 1
        self._size_bias = np.broadcast_to(size_bias, (len(logits), self._max_size + 1))

        self._log_total = np.empty(len(logits))
        #: The probability of each size.
        self.sizes: Matrix = np.empty(self._size_bias.shape)
        #: The probability of each label.
        self.marginals: Matrix = np.empty(logits.shape)
        count = max(_MAX_CELLS // (logits.shape[1] * (self._max_size + 1)), 1)
        for start in range(0, len(logits), count):
            self._sum_over_sets(slice(start, start + count))

    def _sum_over_sets(self, inputs: slice) -> None:
        steps = _forward(self._logits[inputs], self._max_size)
        size_logits = np.hstack([step.log_total for step in steps]) + self._size_bias[inputs]
        self._log_total[inputs] = logsumexp(size_logits, axis=1)
        self.sizes[inputs] = np.exp(size_logits - self._log_total[inputs, None])
        self.marginals[inputs] = _backward(steps, self.sizes[inputs])

    def log_probability(self, sets: Mask) -> Matrix:
        is_size = np.equal.outer(sets.sum(axis=1), np.arange(self._max_size + 1))
        size_bias = self._size_bias.max(axis=1, where=is_size, initial=-np.inf)
        return np.asarray((self._logits * sets).sum(axis=1) + size_bias - self._log_total)

    def likeliest(self) -> Mask:
        """The best set of a size is that many of the best labels."""
        order = np.argsort(-self._logits, axis=1, kind="stable")
        ranked = np.take_along_axis(self._logits, order[:, : self._max_size], axis=1)
        best_of_size = np.pad(ranked.cumsum(axis=1), ((0, 0), (1, 0))) + self._size_bias
        return np.asarray(order.argsort(axis=1) < best_of_size.argmax(axis=1)[:, None])


def _forward(logits: Matrix, max_size: int) -> list[_Step]:
    """The odds' elementary symmetric polynomials from size 0, each scaled so as not to overflow."""
    top = logits.max(axis=1, keepdims=True)
    odds = np.exp(logits - top)
    steps = [_Step(np.zeros_like(top), np.zeros_like(odds), np.ones_like(odds))]
    for _ in range(max_size):
        ending_at = odds * steps[-1].ending_before
        total = ending_at.sum(axis=1, keepdims=True)
        ending_at /= total
        log_total = steps[-1].log_total + top + np.log(total)
        steps.append(_Step(log_total, ending_at, _sums_before(ending_at)))
    return steps


def _backward(steps: list[_Step], sizes: Matrix) -> Matrix:
    """Each label's probability, summed over its places in the set from the last one down."""
    marginals, at_place = np.zeros((2, *steps[0].ending_at.shape))
    for place in range(len(steps) - 1, 0, -1):
        step = steps[place]
        # The label at this place either ends the set, or is followed by one at the next place.
        followed = _sums_after(at_place / step.ending_before.clip(min=_TINY))
        at_place = step.ending_at * (sizes[:, [place]] + followed)
        marginals += at_place
    return np.asarray(marginals.clip(max=1))


def _sums_before(values: Matrix) -> Matrix:
    sums = np.zeros_like(values)
    np.cumsum(values[:, :-1], axis=1, out=sums[:, 1:])
    return sums


def _sums_after(values: Matrix) -> Matrix:
    return _sums_before(values[:, ::-1])[:, ::-1]
