"""Stacking for sets of labels: a softmax over every set, as there is one over single labels.

A set's logit is the sum of its labels' logits plus a bias for its size (a cardinality potential:
Tarlow et al., arXiv 1210.4899). The sum over all sets takes time linear in the labels.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit, logsumexp

from ensprompt_chains.classification.rows import Matrix
from ensprompt_chains.classification.settings import SetWeights, Weights
from ensprompt_chains.classification.stacking import (
    FOLDS,
    MIN_WEIGHT,
    PRIOR_WEIGHTS,
    WEIGHT_PENALTY,
    Signals,
    logits_of,
    select,
)

#: A row for each input, and True in the column of each of its labels.
Sets = NDArray[np.bool_]

_BIAS_PENALTY = 1.0
_SIZE_PENALTY = 0.1
_PLATT_PENALTY = 1.0
_MAX_LOGIT_RANGE = 100.0
_TINY = 1e-200


class SetDistribution:
    """Each input's distribution over sets."""

    def __init__(self, logits: Matrix, size_bias: Matrix) -> None:
        """`size_bias`, for all inputs or for each, starts at size 0. -inf rules a size out."""
        top = logits.max(axis=1, keepdims=True)
        self._logits = logits.clip(min=top - _MAX_LOGIT_RANGE)
        size_bias = size_bias[..., : logits.shape[1] + 1]
        self._size_bias = np.broadcast_to(size_bias, (len(logits), size_bias.shape[-1]))
        odds = np.exp(self._logits - top)

        # Elementary symmetric polynomials of the odds, scaled at each size so as not to overflow.
        before, log_totals, steps = np.ones_like(odds), [np.zeros_like(top)], []
        for _ in range(size_bias.shape[-1] - 1):
            ends_at = odds * before
            total = ends_at.sum(axis=1, keepdims=True)
            ends_at /= total
            before = _sums_before(ends_at)
            log_totals.append(log_totals[-1] + top + np.log(total))
            steps.append((ends_at, before))
        size_logits = np.hstack(log_totals) + self._size_bias
        self._log_total = logsumexp(size_logits, axis=1)
        #: The probability of each size.
        self.sizes: Matrix = np.exp(size_logits - self._log_total[:, None])

        #: The probability of each label.
        self.marginals: Matrix = np.zeros_like(odds)
        # The probability that a label comes at this place in the set, from the last place down.
        at_place = np.zeros_like(odds)
        for place, (ends_at, before) in reversed(list(enumerate(steps, 1))):
            goes_on = _sums_before((at_place / before.clip(min=_TINY))[:, ::-1])[:, ::-1]
            at_place = ends_at * (self.sizes[:, [place]] + goes_on)
            self.marginals += at_place
        self.marginals = self.marginals.clip(max=1)

    def log_probability(self, sets: Sets) -> Matrix:
        is_size = np.equal.outer(sets.sum(axis=1), np.arange(self.sizes.shape[1]))
        size_bias = self._size_bias.max(axis=1, where=is_size, initial=-np.inf)
        return np.asarray((self._logits * sets).sum(axis=1) + size_bias - self._log_total)

    def likeliest(self) -> Sets:
        """The best set of a size is that many of the best labels."""
        order = np.argsort(-self._logits, axis=1, kind="stable")
        ranked = np.take_along_axis(self._logits, order[:, : self.sizes.shape[1] - 1], axis=1)
        sizes = (np.pad(ranked.cumsum(axis=1), ((0, 0), (1, 0))) + self._size_bias).argmax(axis=1)
        return np.asarray(order.argsort(axis=1) < sizes[:, None])

    def confidence(self, sets: Sets, platt: tuple[float, float]) -> Matrix:
        """That a set is right, which is never likelier than that any one label is."""
        slope, intercept = platt
        scaled = expit(slope * _log_odds(self.log_probability(sets)) + intercept)
        weakest = np.where(sets, self.marginals, 1 - self.marginals).min(axis=1)
        return np.asarray(np.minimum(scaled, weakest))


def distribution(weights: Weights, signals: Signals, labels: Sequence[str]) -> SetDistribution:
    assert weights.sets is not None
    return SetDistribution(logits_of(weights, signals, labels), _by_size(weights.sets.size_bias))


def fit_set_weights(
    signals: Signals, answers: Sets, labels: Sequence[str]
) -> tuple[Weights, SetDistribution]:
    """The weights, and each example's distribution under weights that were fitted without it."""
    # Any size up to one more than the largest, but no empty set unless an example has one.
    counts = answers.sum(axis=1)
    sizes = range(min(counts.min(), 1), min(counts.max() + 1, len(labels)) + 1)
    weights = _fit(signals, answers, labels, sizes)
    logits = np.zeros(answers.shape)
    size_bias = np.zeros((len(answers), sizes.stop))
    for fold in range(min(FOLDS, len(answers))):
        out = np.arange(len(answers)) % FOLDS == fold
        kept = out if out.all() else ~out
        own = _fit(select(signals, kept), answers[kept], labels, sizes)
        assert own.sets is not None
        logits[out] = logits_of(own, select(signals, out), labels)
        size_bias[out] = _by_size(own.sets.size_bias)
    held_out = SetDistribution(logits, size_bias)
    assert weights.sets is not None
    sets = SetWeights(size_bias=weights.sets.size_bias, platt=_fit_platt(held_out, answers))
    return weights.model_copy(update={"sets": sets}), held_out


def _fit(signals: Signals, answers: Sets, labels: Sequence[str], sizes: range) -> Weights:
    """The scores are not centered by input, since their level tells how many labels it has."""
    scores = np.array(list(signals.values()))
    is_model = np.array([name == "label scores" for name in signals])
    means = scores.mean(axis=(1, 2))
    scores -= means[:, None, None]
    offsets = scores.sum(axis=1) / (len(answers) + 1) * is_model[:, None]
    scores -= offsets[:, None]
    spread = scores.std(axis=(1, 2)).clip(min=np.where(is_model, 0.5, 0.02))
    scores /= spread[:, None, None]

    counts = np.bincount(answers.sum(axis=1), minlength=sizes.stop)[sizes.start :]
    parts = [len(signals), len(labels), len(sizes), 1]
    prior = np.concatenate([[PRIOR_WEIGHTS[name] for name in signals], np.zeros(sum(parts[1:]))])
    penalty = np.repeat([WEIGHT_PENALTY, _BIAS_PENALTY, _SIZE_PENALTY, _SIZE_PENALTY / 10], parts)
    # The examples say far more of a weight than of a bias. Evening that out saves most steps.
    seen = [[len(answers)] * len(signals), answers.sum(axis=0), counts, [len(answers)]]
    unit = (1 + np.concatenate(seen)) ** -0.5

    def unpack(step: Matrix) -> list[Matrix]:
        return np.split(prior + unit * step, np.cumsum(parts[:-1]))

    def loss_and_gradient(step: Matrix) -> tuple[float, Matrix]:
        weights, bias, size_bias, intercept = unpack(step)
        sets = SetDistribution(
            np.tensordot(weights, scores, 1) + bias + intercept,
            np.concatenate([[-np.inf] * sizes.start, size_bias]),
        )
        errors, pull = sets.marginals - answers, penalty * unit * step
        by_size = sets.sizes[:, sizes.start :].sum(axis=0) - counts
        gradient = [np.tensordot(scores, errors, 2), errors.sum(axis=0), by_size, [errors.sum()]]
        loss = pull @ (unit * step) / 2 - sets.log_probability(answers).sum()
        return loss, unit * (np.concatenate(gradient) + pull)

    lowest = (np.repeat([MIN_WEIGHT, -np.inf], [parts[0], sum(parts[1:])]) - prior) / unit
    bounds = [(one, np.inf) for one in lowest]
    best = minimize(
        loss_and_gradient, np.zeros(len(prior)), jac=True, bounds=bounds, tol=1e-3 / len(answers)
    )
    weights, bias, size_bias, intercept = unpack(best.x)
    weights = weights / spread
    # What all labels share goes to the sizes, so that a label added later needs no bias.
    size_bias = size_bias + (intercept - weights @ means) * np.array(sizes)
    return Weights(
        signals=dict(zip(signals, weights.tolist(), strict=True)),
        bias=dict(zip(labels, (bias - weights @ offsets).tolist(), strict=True)),
        sets=SetWeights(size_bias=dict(zip(sizes, size_bias.tolist(), strict=True))),
    )


def _fit_platt(held_out: SetDistribution, answers: Sets) -> tuple[float, float]:
    """Labels that go together make the likeliest set likelier than its labels' logits say."""
    chosen = held_out.likeliest()
    sign = np.where((chosen == answers).all(axis=1), 1, -1)
    log_odds = _log_odds(held_out.log_probability(chosen))

    def loss(point: Matrix) -> float:
        penalty = _PLATT_PENALTY * ((point - [1, 0]) ** 2).sum() / 2
        return float(penalty - log_expit(sign * (point[0] * log_odds + point[1])).sum())

    slope, intercept = minimize(loss, [1, 0], bounds=[(MIN_WEIGHT, np.inf), (-np.inf, np.inf)]).x
    return float(slope), float(intercept)


def _by_size(size_bias: dict[int, float]) -> Matrix:
    return np.array([size_bias.get(size, -np.inf) for size in range(max(size_bias) + 1)])


def _log_odds(log_probability: Matrix) -> Matrix:
    return np.asarray(logit(np.exp(log_probability).clip(1e-12, 1 - 1e-12)))


def _sums_before(values: Matrix) -> Matrix:
    sums = np.zeros_like(values)
    np.cumsum(values[:, :-1], axis=1, out=sums[:, 1:])
    return sums
