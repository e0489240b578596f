"""Right or wrong, or whatever a user's own function says."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ensprompt_chains import InputError
from ensprompt_chains.answers.kinds import ANSWER_KINDS
from evaluators.metrics.base import Array, Metric, Prediction


class Accuracy(Metric):
    """Whether the answer matches the target, as its kind of answer compares them."""

    name = "accuracy"
    is_share = True

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        return np.array(list(map(_is_right, predictions)), dtype=float).reshape(-1, 1)


def _is_right(prediction: Prediction) -> bool:
    matches, answer = ANSWER_KINDS[prediction.kind or "text"].matches, prediction.answer
    return answer is not None and any(matches(answer, one) for one in prediction.references)


class FunctionMetric(Metric):
    """The mean of `function(answer, target)`. A reply without an answer is passed as ""."""

    takes_objects = True

    def __init__(self, function: Callable[[Any, Any], float]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "score").strip("<>")

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        """Minus infinity where the chain gave nothing that the function can score."""
        return np.array(list(map(self._score, predictions)), dtype=float).reshape(-1, 1)

    def _score(self, prediction: Prediction) -> float:
        if prediction.failed:
            return -np.inf
        target = prediction.target if prediction.given_target is None else prediction.given_target
        try:
            score = self.function(_typed_like(target, prediction), target)
        except Exception as error:
            if prediction.answer is None:
                return -np.inf
            raise InputError(
                f"The metric {self.name} raised {error!r:.200} on the item "
                f"{prediction.source!r:.80}, whose answer is {prediction.answer!r:.80}. "
                "Correct the function; a run folder keeps its replies."
            ) from error
        if not isinstance(score, int | float | np.number | np.bool_) or not np.isfinite(score):
            raise InputError(
                f"The metric {self.name} returned {score!r}. Return a number or a bool."
            )
        return score


def _typed_like(target: Any, prediction: Prediction) -> Any:
    """An answer that was read from text, in the type that the user's targets have."""
    answer = prediction.answer
    if not isinstance(answer, str):
        return "" if answer is None else answer
    if answer == prediction.target:
        return target
    if isinstance(target, bool):
        return answer == "yes"
    with suppress(ValueError):
        if isinstance(target, int | float):
            return int(answer) if answer.lstrip("-").isdigit() else float(answer)
    return answer
