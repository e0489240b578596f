"""Right or wrong, or whatever a user's own function says."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ensprompt_chains import InputError
from ensprompt_chains.selectors.holdout import comparable
from evaluators.metrics.base import Array, Metric, Prediction

# (answer, target) -> a number, or True or False. Higher is better.
ScoreFunction = Callable[[Any, Any], float]


class Accuracy(Metric):
    """Whether the answer equals the target, apart from case, spacing and a final full stop."""

    name = "accuracy"
    is_share = True

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        return np.array([_is_right(one) for one in predictions], dtype=float).reshape(-1, 1)


def _is_right(prediction: Prediction) -> bool:
    if prediction.answer is None:
        return False
    answer = comparable(prediction.answer).removesuffix(".")
    return any(answer == comparable(one).removesuffix(".") for one in prediction.references)


class FunctionMetric(Metric):
    """The mean of `function(answer, target)`. A reply without an answer is passed as ""."""

    def __init__(self, function: ScoreFunction) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "score").strip("<>")

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        scores = [
            self.function("" if one.answer is None else one.answer, one.target)
            for one in predictions
        ]
        for score in scores:
            if not isinstance(score, int | float | np.number | np.bool_) or not np.isfinite(score):
                raise InputError(
                    f"The metric {self.name} returned {score!r}. Return a number or a bool."
                )
        return np.array(scores, dtype=float).reshape(-1, 1)
