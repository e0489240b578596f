"""How far ratings are from their targets."""

from collections.abc import Sequence

import numpy as np

from ensprompt_chains import InputError
from ensprompt_chains.answers.ratings import scale_values
from evaluators.metrics.base import Array, Metric, Prediction


class MeanAbsoluteError(Metric):
    """A reply with no rating counts as the far end of the scale, so that silence never pays."""

    name = "mae"
    takes_whole_reply = False
    is_loss = True

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        if not predictions:
            return np.empty((0, 1))
        scale = scale_values(predictions[0].labels)
        if not scale or predictions[0].kind not in ("rating", "number", "label"):
            raise InputError("mae needs answers that are numbers on a scale. Pass --kind rating.")
        ends = min(scale), max(scale)
        return np.array([[_error(one, ends)] for one in predictions])


def _error(prediction: Prediction, ends: Sequence[float]) -> float:
    targets = scale_values(prediction.references)
    answers = scale_values([prediction.answer or ""]) or ends
    return max(min(abs(answer - target) for target in targets) for answer in answers)
