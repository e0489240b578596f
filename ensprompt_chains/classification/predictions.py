"""From weighted signals to an answer, whether that is one label or a set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ensprompt_chains.classification.label_sets import LabelSet
from ensprompt_chains.classification.rows import Matrix, Row, indicators
from ensprompt_chains.classification.set_stacking import Sets, distribution, fit_set_weights
from ensprompt_chains.classification.settings import Weights
from ensprompt_chains.classification.stacking import Signals, combine
from ensprompt_chains.classification.thresholds import HeldOut

# An example with the very same input outweighs all other evidence by this factor.
_SAME_INPUT_WEIGHT = 100


class Predictions(NamedTuple):
    """A row for each input."""

    #: A column for each label.
    probabilities: Matrix
    #: The likeliest label, or set of labels.
    chosen: Sets
    confidence: Matrix

    def update(self, inputs: Sets, others: "Predictions") -> None:
        for own, other in zip(self, others, strict=True):
            own[inputs] = other

    def follow(self, i: int, same: Row, labels: Sequence[str]) -> None:
        """Give an input the answer of the examples that equal it."""
        votes = indicators(same.labels, labels)
        answers, counts = np.unique(votes, axis=0, return_counts=True)
        if isinstance(same.label, LabelSet):
            own = self.confidence[i] * (answers == self.chosen[i]).all(axis=1)
        else:
            own = answers @ self.probabilities[i]
        support, total = own + _SAME_INPUT_WEIGHT * counts, 1 + _SAME_INPUT_WEIGHT * len(votes)
        self.probabilities[i] += _SAME_INPUT_WEIGHT * votes.sum(axis=0)
        self.probabilities[i] /= total
        self.chosen[i], self.confidence[i] = answers[support.argmax()], support.max() / total


def predict(weights: Weights, signals: Signals, labels: Sequence[str]) -> Predictions:
    if weights.sets is None:
        probabilities = combine(weights, signals, labels)
        chosen = np.equal.outer(probabilities.argmax(axis=1), np.arange(len(labels)))
        return Predictions(probabilities, chosen, probabilities.max(axis=1))
    sets = distribution(weights, signals, labels)
    chosen = sets.likeliest()
    return Predictions(sets.marginals, chosen, sets.confidence(chosen, weights.sets.platt))


def stack_sets(
    signals: Signals, rows: Sequence[Row], labels: Sequence[str], alone: Predictions | None
) -> tuple[Weights, HeldOut]:
    """Weights for sets, and how they did. `alone` is what the examples said without the model."""
    answers = indicators([row.label for row in rows], labels).astype(bool)
    weights, sets = fit_set_weights(signals, answers, labels)
    assert weights.sets is not None
    chosen = sets.likeliest()
    own = Predictions(sets.marginals, chosen, sets.confidence(chosen, weights.sets.platt))
    alone = alone or own
    return weights, HeldOut(
        alone.confidence,
        (alone.chosen == answers).all(axis=1).astype(float),
        own.confidence,
        (own.chosen == answers).all(axis=1).astype(float),
        sets.confidence(alone.chosen, weights.sets.platt),
    )
