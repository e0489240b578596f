"""Stacking for sets of labels: the weights of a `SetDistribution`, and the confidence in a set."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from ensprompt_chains.classification.rows import Mask, Matrix
from ensprompt_chains.classification.set_distribution import SetDistribution
from ensprompt_chains.classification.settings import SetWeights, Weights
from ensprompt_chains.classification.stacking import (
    MIN_WEIGHT,
    PRIOR_WEIGHTS,
    WEIGHT_PENALTY,
    Signals,
    folds,
    logits_of,
    select,
    standardize,
)

_BIAS_PENALTY = 1.0
_SIZE_PENALTY = 0.1
_INTERCEPT_PENALTY = _SIZE_PENALTY / 10
_PLATT_PENALTY = 1.0
_TOLERANCE = 1e-3
_MIN_PROBABILITY = 1e-12


class _Parameters(NamedTuple):
    """A value for each parameter of the regression. The optimizer takes them as one vector."""

    #: One for each signal.
    weights: Any
    #: One for each label.
    bias: Any
    #: One for each size that is allowed.
    size_bias: Any
    intercept: Any

    def flatten(self, lengths: "_Parameters") -> Matrix:
        """A single number stands for all of its part."""
        return np.concatenate(list(map(np.broadcast_to, self, lengths)), dtype=np.float64)

    @classmethod
    def split(cls, vector: Matrix, lengths: "_Parameters") -> Self:
        return cls(*np.split(vector, np.cumsum(lengths)[:-1]))


def distribution(weights: Weights, signals: Signals, labels: Sequence[str]) -> SetDistribution:
    return SetDistribution(logits_of(weights, signals, labels), _size_bias(weights))


def confidence(weights: Weights, sets: SetDistribution, chosen: Mask) -> Matrix:
    """The probability that a set is right, capped by that of its least certain label."""
    slope, intercept = _of_sets(weights).platt
    scaled = expit(slope * _log_odds(sets, chosen) + intercept)
    weakest = np.where(chosen, sets.marginals, 1 - sets.marginals).min(axis=1)
    return np.asarray(np.minimum(scaled, weakest))


def fit_set_weights(
    signals: Signals, answers: Mask, labels: Sequence[str]
) -> tuple[Weights, SetDistribution]:
    """The weights, and each example's distribution under weights that were fitted without it."""
    sizes = _allowed_sizes(answers)
    held_out = _cross_validate(signals, answers, labels, sizes)
    weights = _fit(signals, answers, labels, sizes)
    sets = _of_sets(weights).model_copy(update={"platt": _fit_platt(held_out, answers)})
    return weights.model_copy(update={"sets": sets}), held_out


def _allowed_sizes(answers: Mask) -> range:
    """Up to one more than the largest, but no empty set unless an example has one."""
    counts = answers.sum(axis=1)
    return range(min(counts.min(), 1), min(counts.max() + 1, answers.shape[1]) + 1)


def _cross_validate(
    signals: Signals, answers: Mask, labels: Sequence[str], sizes: range
) -> SetDistribution:
    logits, size_bias = np.zeros(answers.shape), np.zeros((len(answers), sizes.stop))
    for kept, out in folds(len(answers)):
        weights = _fit(select(signals, kept), answers[kept], labels, sizes)
        logits[out] = logits_of(weights, select(signals, out), labels)
        size_bias[out] = _size_bias(weights)
    return SetDistribution(logits, size_bias)


def _fit(signals: Signals, answers: Mask, labels: Sequence[str], sizes: range) -> Weights:
    """The scores are not centered by input, since their level tells how many labels it has."""
    raw = np.array(list(signals.values()))
    means = raw.mean(axis=(1, 2))
    scores, offsets, spread = standardize(raw - means[:, None, None], list(signals))
    best = _regress(scores, answers, sizes, [PRIOR_WEIGHTS[name] for name in signals])
    weights = best.weights / spread
    # What all labels share goes to the sizes, so that a label added later needs no bias.
    size_bias = best.size_bias + (best.intercept - weights @ means) * np.array(sizes)
    return Weights(
        signals=dict(zip(signals, weights.tolist(), strict=True)),
        bias=dict(zip(labels, (best.bias - weights @ offsets).tolist(), strict=True)),
        sets=SetWeights(size_bias=dict(zip(sizes, size_bias.tolist(), strict=True))),
    )


def _regress(
    scores: Matrix, answers: Mask, sizes: range, prior_weights: Sequence[float]
) -> _Parameters:
    """The likeliest parameters under a Gaussian prior. `scores` is signals by inputs by labels."""
    examples, labels = answers.shape
    size_counts = np.bincount(answers.sum(axis=1), minlength=sizes.stop)[sizes.start :]
    lengths = _Parameters(len(scores), labels, len(sizes), 1)
    prior, penalty, lowest, support = (
        one.flatten(lengths)
        for one in (
            _Parameters(prior_weights, 0, 0, 0),
            _Parameters(WEIGHT_PENALTY, _BIAS_PENALTY, _SIZE_PENALTY, _INTERCEPT_PENALTY),
            _Parameters(MIN_WEIGHT, -np.inf, -np.inf, -np.inf),
            _Parameters(examples, answers.sum(axis=0), size_counts, examples),
        )
    )
    # A diagonal preconditioner, as far more examples bear on a weight than on a bias. The
    # optimizer moves the distance from the prior, in these units.
    unit = (1 + support) ** -0.5

    def loss_and_gradient(distance: Matrix) -> tuple[float, Matrix]:
        point = _Parameters.split(prior + unit * distance, lengths)
        sets = SetDistribution(
            np.tensordot(point.weights, scores, 1) + point.bias + point.intercept,
            np.concatenate([[-np.inf] * sizes.start, point.size_bias]),
        )
        errors, pull = sets.marginals - answers, penalty * unit * distance
        gradient = _Parameters(
            weights=np.tensordot(scores, errors, 2),
            bias=errors.sum(axis=0),
            size_bias=sets.sizes[:, sizes.start :].sum(axis=0) - size_counts,
            intercept=errors.sum(),
        )
        loss = pull @ (unit * distance) / 2 - sets.log_probability(answers).sum()
        return loss, unit * (gradient.flatten(lengths) + pull)

    best = minimize(
        loss_and_gradient,
        np.zeros(len(prior)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(one, np.inf) for one in (lowest - prior) / unit],
        tol=_TOLERANCE / examples,
    )
    return _Parameters.split(prior + unit * best.x, lengths)


def _fit_platt(held_out: SetDistribution, answers: Mask) -> tuple[float, float]:
    """Labels that go together make the likeliest set likelier than its labels' logits say."""
    chosen = held_out.likeliest()
    sign = np.where((chosen == answers).all(axis=1), 1, -1)
    log_odds = _log_odds(held_out, chosen)
    unscaled = np.array([1.0, 0.0])

    def loss(point: Matrix) -> float:
        slope, intercept = point
        penalty = _PLATT_PENALTY * ((point - unscaled) ** 2).sum() / 2
        return float(penalty - log_expit(sign * (slope * log_odds + intercept)).sum())

    bounds = [(MIN_WEIGHT, np.inf), (-np.inf, np.inf)]
    slope, intercept = minimize(loss, unscaled, method="L-BFGS-B", bounds=bounds).x
    return float(slope), float(intercept)


def _of_sets(weights: Weights) -> SetWeights:
    assert weights.sets is not None
    return weights.sets


def _size_bias(weights: Weights) -> Matrix:
    by_size = _of_sets(weights).size_bias
    return np.array([by_size.get(size, -np.inf) for size in range(max(by_size) + 1)])


def _log_odds(sets: SetDistribution, chosen: Mask) -> Matrix:
    probability = np.exp(sets.log_probability(chosen))
    return np.asarray(logit(probability.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)))
