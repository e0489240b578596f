"""What a metric is, and the two that need no library: accuracy, and a user's function."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains import AnswerKind, InputError
from ensprompt_chains.answers.kinds import ANSWER_KINDS

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Prediction:
    """A model's answer to one item. `answer` is None where the reply stated none."""

    source: str
    answer: str | None
    #: The right answer, or several of which any is right.
    target: str | tuple[str, ...]
    kind: AnswerKind | None = None
    #: The target as the user's data has it, where that is not `target`.
    given_target: Any = None
    #: Whether the chain raised an error, as opposed to replying without an answer.
    failed: bool = False
    #: All the answers that a label task allows.
    labels: Sequence[str] = ()
    #: Each label's probability, where the chain gives them.
    probabilities: Mapping[str, float] | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    #: The model's reply before any cleaning; its tool calls or its object if it has no text.
    raw: Any = None

    @property
    def references(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target


class Metric(ABC):
    """Scores as per-item statistics that add up, so a resample can recompute a corpus score."""

    name: str
    #: Whether scores run from 0 to 1 and are shown as percentages.
    is_share: bool = False
    #: Whether a lower score is better.
    is_loss: bool = False
    #: Whether the model is to score every label, and not to write an answer.
    needs_probabilities: bool = False
    #: Whether it takes a reply's text, as those for translations do, and not the answer in it.
    takes_whole_reply: bool = True
    #: Whether an output that is not text is its answer as it stands.
    takes_objects: bool = False
    #: False for a metric of which only stored scores are left.
    can_score: bool = True

    @property
    def signature(self) -> str:
        """Everything needed to compute the same score again."""
        return self.name

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and the highest score, where they are known."""
        return (0, 1) if self.is_share else None

    def prepare(self) -> None:  # noqa: B027 (optional hook)
        """Load what scoring needs, so that a fault shows before any reply is paid for."""

    def close(self) -> None:  # noqa: B027 (optional hook)
        """Release what `prepare` loaded."""

    @abstractmethod
    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        """One row of statistics per prediction: shape (items, statistics)."""

    def aggregate(self, totals: Array, count: int) -> Array:
        """Corpus scores from statistics summed over `count` items: (..., statistics) to (...)."""
        return totals[..., 0] / count

    def merit(self, totals: Array, count: int) -> Array:
        """`aggregate`, negated for a loss, so that higher is always better."""
        return self.aggregate(totals, count) * (-1 if self.is_loss else 1)


#: A name, a metric, or a function from an answer and its target to a number. Higher is better.
MetricLike = str | Metric | Callable[..., float]


class Accuracy(Metric):
    """Whether the answer matches the target, as its kind of answer compares them."""

    name = "accuracy"
    takes_whole_reply = False
    is_share = True

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        return np.array(list(map(_is_right, predictions)), dtype=float).reshape(-1, 1)


def _is_right(prediction: Prediction) -> bool:
    matches, answer = ANSWER_KINDS[prediction.kind or "text"].matches, prediction.answer
    return answer is not None and any(matches(answer, one) for one in prediction.references)


class FunctionMetric(Metric):
    """The mean of `function(answer, target)`. A reply without an answer is passed as "".

    The function also gets the prediction's `inputs` and `raw` if it has parameters of those names.
    """

    takes_objects, takes_whole_reply = True, False

    def __init__(self, function: Callable[..., float]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "score").strip("<>")
        self._extras: list[str] = []
        with suppress(ValueError):  # A built-in function may have no signature.
            names = list(inspect.signature(function).parameters)[2:]
            self._extras = [name for name in names if name in ("inputs", "raw")]

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        """Minus infinity where the chain gave nothing that the function can score.

        Below zero a function has no known floor, so a failure gets the worst wrong answer's score.
        """
        scores = np.array(list(map(self._score, predictions)), dtype=float)
        if len(failed := np.flatnonzero(np.isneginf(scores))):
            lowest = np.min(scores, where=np.isfinite(scores), initial=0)
            targets = sorted({one.references[0] for one in predictions}, key=_by_value)
            for i in failed.tolist():
                probes = (self._score_as(predictions[i], one) for one in (targets[0], targets[-1]))
                worst = min(lowest, *(one for one in probes if one is not None), 0)
                scores[i] = worst or -np.inf
        return scores.reshape(-1, 1)

    def _score(self, prediction: Prediction) -> float:
        if prediction.failed:
            return -np.inf
        score = max(self._call(prediction, *pair) for pair in _as_the_user_has_them(prediction))
        # A test such as `answer in target` takes the empty text for the right one.
        is_suspect = prediction.answer is None and score > 0 and prediction.references[0]
        if is_suspect and score >= (self._score_as(prediction, prediction.references[0]) or np.inf):
            return -np.inf
        return score

    def _score_as(self, prediction: Prediction, answer: str) -> float | None:
        """What the item would score with this answer, if the function takes it."""
        try:
            return self._score(replace(prediction, answer=answer, failed=False))
        except InputError:
            return None

    def _call(self, prediction: Prediction, answer: Any, target: Any) -> float:
        extras = {name: getattr(prediction, name) for name in self._extras}
        try:
            score = self.function("" if answer is None else answer, target, **extras)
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


def _by_value(target: str) -> tuple[float, str]:
    with suppress(ValueError):
        return float(target), target
    return len(target), target


def _as_the_user_has_them(prediction: Prediction) -> list[tuple[Any, Any]]:
    """The answer with each target. A list of right answers in one cell stays one target."""
    answer, given, kind = prediction.answer, prediction.given_target, prediction.kind or "text"
    if ANSWER_KINDS[kind].from_value:
        value = ANSWER_KINDS[kind].value
        typed = value(answer) if isinstance(answer, str) else answer
        return [(typed, value(one)) for one in prediction.references]
    if isinstance(given, list):
        return [(_typed_like(given[0], answer), given)]
    first, *others = prediction.references
    targets = {first: first if given is None else given}
    targets |= {one: _typed_like(given, one) for one in others}
    return [
        (
            target if isinstance(answer, str) and answer == text else _typed_like(target, answer),
            target,
        )
        for text, target in targets.items()
    ]


def _typed_like(target: Any, answer: Any) -> Any:
    """An answer that was read from text, in the type that the user's targets have."""
    if not isinstance(answer, str):
        return answer
    if isinstance(target, bool):
        return answer == "yes"
    with suppress(ValueError):
        if isinstance(target, int | float):
            return int(answer) if answer.lstrip("-").isdigit() else float(answer)
    return answer
