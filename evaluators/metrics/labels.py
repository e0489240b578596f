"""Metrics for a closed set of answers: macro-F1, and two proper scores of probabilities."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ensprompt_chains import InputError
from evaluators.metrics.base import Array, Metric, Prediction
from evaluators.metrics.overlap import compared_parts

# No one answer can cost more than this, or a single confident slip would decide the mean.
_MIN_PROBABILITY = 1e-6


class MacroF1(Metric):
    """The mean F1 of the labels that are a target or an answer, as in scikit-learn."""

    name = "macro_f1"
    takes_whole_reply = False
    is_share = True

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        """For each label: whether it was rightly named, then how often it is target or answer."""
        if predictions and not predictions[0].labels:
            raise InputError("macro_f1 needs a closed set of labels. Pass --kind label.")
        columns = {label: i for one in predictions[:1] for i, label in enumerate(one.labels)}
        rows = np.zeros((len(predictions), 2, len(columns)))
        for row, one in zip(rows, predictions, strict=True):
            given, wanted = compared_parts(one)
            for counts, parts in zip(row, (given & wanted, given + wanted), strict=True):
                for (label, _), count in parts.items():
                    if label in columns:
                        counts[columns[label]] = count
        return rows.reshape(len(rows), -1)

    def aggregate(self, totals: Array, count: int) -> Array:
        return macro_f1(*np.split(totals, 2, axis=-1))


def macro_f1(right: Array, seen: Array) -> Array:
    """From how often each label was rightly named, and how often it was a target or an answer."""
    is_seen = seen > 1e-9
    f1 = np.divide(2 * right, seen, out=np.zeros(right.shape), where=is_seen)
    return np.asarray(f1.sum(-1) / is_seen.sum(-1).clip(min=1))


class Brier(Metric):
    """The squared distance of the probabilities from the truth, from 0 to 2. A failure is 2."""

    name = "brier"
    takes_whole_reply = False
    needs_probabilities, is_loss = True, True
    worst = 2.0

    @property
    def bounds(self) -> tuple[float, float]:
        return 0, self.worst

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        return np.array(list(map(self._loss, predictions))).reshape(-1, 1)

    def of(self, probabilities: Mapping[str, float], right: float) -> float:
        return sum(one**2 for one in probabilities.values()) - 2 * right + 1

    def _loss(self, prediction: Prediction) -> float:
        if prediction.probabilities is not None:
            right = max(prediction.probabilities.get(one, 0) for one in prediction.references)
            return self.of(prediction.probabilities, right)
        if prediction.failed:
            return self.worst
        raise InputError(
            f"{self.name} needs probabilities, and these replies are text. Run `compare` with "
            "this metric, or evaluate a classification_chain."
        )


class LogLoss(Brier):
    """Minus the natural logarithm of the right answer's probability."""

    name = "log_loss"
    worst = -math.log(_MIN_PROBABILITY)

    def of(self, probabilities: Mapping[str, float], right: float) -> float:
        return -math.log(max(right, _MIN_PROBABILITY))
