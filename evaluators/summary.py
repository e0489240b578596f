"""From answers to one score with its interval."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from evaluators.metrics.base import Array, Metric, Prediction
from evaluators.statistics import estimate
from evaluators.tasks.task import Item


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A score with its 95% interval. A failed call is left out; an unparsed reply is wrong."""

    metric: str
    #: The number of items that were scored.
    n: int
    score: float | None
    low: float | None
    high: float | None
    unparsed: int
    errors: int

    @classmethod
    def of(
        cls, statistics: Array, measure: Metric, items: Sequence[Item], /, **fields: Any
    ) -> Self:
        """Summarize a row of statistics for each of the items that were answered."""
        if not items:
            return cls(metric=measure.name, n=0, score=None, low=None, high=None, **fields)
        score, *ends = estimate(statistics, aggregate=measure.aggregate)
        # Repeats add no evidence, so the interval grows by the root of Kish's design effect.
        repeats = Counter(item.identity for item in items).values()
        widening = math.sqrt(sum(count**2 for count in repeats) / len(items))
        low, high = (score + (end - score) * widening for end in ends)
        if measure.is_share:
            low, high = max(low, 0.0), min(high, 1.0)
        return cls(metric=measure.name, n=len(items), score=score, low=low, high=high, **fields)


def prediction_for(item: Item, answer: str | None) -> Prediction:
    return Prediction("\n".join(map(str, item.inputs.values())), answer, item.target)
