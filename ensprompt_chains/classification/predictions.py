"""From weighted signals to an answer, whether that is one label or a set."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ensprompt_chains.classification.label_sets import LabelSet
from ensprompt_chains.classification.rows import Mask, Matrix, Row, indicators
from ensprompt_chains.classification.set_distribution import SetDistribution
from ensprompt_chains.classification.set_stacking import confidence, distribution
from ensprompt_chains.classification.settings import Weights
from ensprompt_chains.classification.stacking import Signals, combine

# An example with the very same input outweighs all other evidence by this factor.
_SAME_INPUT_WEIGHT = 100


class Predictions(NamedTuple):
    """A row for each input."""

    #: A column for each label.
    probabilities: Matrix
    #: The likeliest label, or set of labels.
    chosen: Mask
    confidence: Matrix

    @classmethod
    def of_labels(cls, probabilities: Matrix) -> Self:
        chosen = np.equal.outer(probabilities.argmax(axis=1), np.arange(probabilities.shape[1]))
        return cls(probabilities, chosen, probabilities.max(axis=1))

    @classmethod
    def of_sets(cls, weights: Weights, sets: SetDistribution) -> Self:
        chosen = sets.likeliest()
        return cls(sets.marginals, chosen, confidence(weights, sets, chosen))

    def update(self, inputs: Mask, others: "Predictions") -> None:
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
        return Predictions.of_labels(combine(weights, signals, labels))
    return Predictions.of_sets(weights, distribution(weights, signals, labels))
