"""What a metric is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains import AnswerKind

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Prediction:
    """A model's answer to one item. `answer` is None where the reply stated none."""

    source: str
    answer: str | None
    #: The right answer, or several reference translations.
    target: str | tuple[str, ...]
    kind: AnswerKind | None = None
    #: The target as the user's data has it, where that is not `target`.
    given_target: Any = None
    #: Whether the chain raised an error, as opposed to replying without an answer.
    failed: bool = False

    @property
    def references(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target


class Metric(ABC):
    """Scores as per-item statistics that add up, so a resample can recompute a corpus score."""

    name: str
    #: Whether scores run from 0 to 1 and are shown as percentages.
    is_share: bool = False
    #: Whether an output that is not text is its answer as it stands.
    takes_objects: bool = False
    #: False for a metric of which only stored scores are left.
    can_score: bool = True

    @property
    def signature(self) -> str:
        """Everything needed to compute the same score again."""
        return self.name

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


#: A name, a metric, or a function from an answer and its target to a number. Higher is better.
MetricLike = str | Metric | Callable[[Any, Any], float]
