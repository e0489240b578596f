"""Combines the signals into calibrated probabilities, with weights fitted on held-out scores."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ensprompt_chains.classification.rows import Indices, Mask, Matrix
from ensprompt_chains.classification.settings import Weights

#: Each signal's scores, a row for each input and a column for each label.
Signals = Mapping[str, Matrix]

# The prior mean of each signal's weight, once it has unit variance. Few examples barely move it.
PRIOR_WEIGHTS = {
    "words": 0.3,
    "embeddings": 0.7,
    "label names": 0.4,
    "label scores": 0.5,
    "middle layers": 0.2,
    "late layers": 0.2,
    "last layer": 0.2,
}
WEIGHT_PENALTY = 2.0
_BIAS_PENALTY = 3.0
# No weight is zero, so that the examples still rank the labels when nothing can be told apart.
MIN_WEIGHT = 0.01
_FEW_EXAMPLES = 100
_FOLDS = 8
# A signal that hardly varies is not scaled up to noise.
_MIN_SPREAD, _MIN_MODEL_SPREAD = 0.02, 0.5


class Standardized(NamedTuple):
    #: Signals by inputs by labels.
    scores: Matrix
    #: What was taken from each signal's scores of each label.
    offsets: Matrix
    #: What each signal was then divided by.
    spread: Matrix


def standardize(centered: Matrix, names: Sequence[str]) -> Standardized:
    """Takes out the model's bias, and scales each signal to unit variance."""
    is_model = np.array([name == "label scores" for name in names])
    # A model favors some labels whatever the input (Zhou et al., arXiv 2309.17249).
    offsets = centered.sum(axis=1) / (centered.shape[1] + 1) * is_model[:, None]
    scores = centered - offsets[:, None]
    spread = scores.std(axis=(1, 2)).clip(min=np.where(is_model, _MIN_MODEL_SPREAD, _MIN_SPREAD))
    return Standardized(scores / spread[:, None, None], offsets, spread)


def fit_weights(signals: Signals, answers: Indices, labels: Sequence[str]) -> Weights:
    """Logistic regression with one weight, never negative, for each signal."""
    centered = np.array([_centered(one) for one in signals.values()])
    scores, offsets, spread = standardize(centered, list(signals))
    right = np.equal.outer(answers, np.arange(len(labels)))
    count = len(signals)
    prior = np.array([PRIOR_WEIGHTS[name] for name in signals] + [0] * len(labels))
    penalty = np.array([WEIGHT_PENALTY] * count + [_BIAS_PENALTY] * len(labels))

    def loss_and_gradient(point: Matrix) -> tuple[float, Matrix]:
        logs = log_softmax(np.tensordot(point[:count], scores, 1) + point[count:], axis=1)
        errors, pull = np.exp(logs) - right, penalty * (point - prior)
        gradient = np.concatenate([np.tensordot(scores, errors, 2), errors.sum(axis=0)])
        return pull @ (point - prior) / 2 - logs[right].sum(), gradient + pull

    bounds = [(_min_weight(name, len(answers)), np.inf) for name in signals]
    bounds += [(-np.inf, np.inf)] * len(labels)
    best = minimize(loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
    weights = best[:count] / spread
    return Weights(
        signals=dict(zip(signals, weights.tolist(), strict=True)),
        bias=dict(zip(labels, (best[count:] - weights @ offsets).tolist(), strict=True)),
    )


def cross_validate(signals: Signals, answers: Indices, labels: Sequence[str]) -> Matrix:
    """Each example's probabilities, under weights that were fitted without it."""
    probabilities = np.zeros((len(answers), len(labels)))
    for kept, out in folds(len(answers)):
        weights = fit_weights(select(signals, kept), answers[kept], labels)
        probabilities[out] = combine(weights, select(signals, out), labels)
    return probabilities


def folds(count: int) -> Iterator[tuple[Mask, Mask]]:
    """The examples that each fold keeps, and those that it holds out. A lone example is both."""
    for fold in range(min(_FOLDS, count)):
        out = np.arange(count) % _FOLDS == fold
        yield (out if out.all() else ~out), out


def select(signals: Signals, inputs: Mask) -> dict[str, Matrix]:
    return {name: scores[inputs] for name, scores in signals.items()}


def combine(weights: Weights, signals: Signals, labels: Sequence[str]) -> Matrix:
    """Each input's probability for each label."""
    return np.asarray(softmax(logits_of(weights, signals, labels), axis=1))


def logits_of(weights: Weights, signals: Signals, labels: Sequence[str]) -> Matrix:
    logits = np.array([weights.bias.get(label, 0.0) for label in labels])
    for name, scores in signals.items():
        logits = logits + weights.signals[name] * scores
    return logits


def _min_weight(signal: str, examples: int) -> float:
    """Leave-one-out underrates a small pool's signals, so their weights get a higher floor."""
    share = 1 - examples / _FEW_EXAMPLES if signal in ("words", "embeddings") else 0
    return max(MIN_WEIGHT, share * PRIOR_WEIGHTS[signal])


def _centered(scores: Matrix) -> Matrix:
    centered: Matrix = scores - scores.mean(axis=1, keepdims=True)
    return centered
