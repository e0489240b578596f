"""When to skip the model and when to abstain, as shown on held-out examples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from ensprompt_chains.classification.rows import Indices, Matrix

_MAX_LOSS_FROM_SKIPPING = 0.003
# The share of pools on which a target accuracy may be missed, mostly by little.
_RISK = 0.25


class HeldOut(NamedTuple):
    """How each example was classified without its own row: by the examples, and with the model."""

    alone_confidence: Matrix
    alone_right: Matrix
    confidence: Matrix
    right: Matrix
    #: The probability, with the model, of the label that the examples alone chose.
    agreement: Matrix

    @classmethod
    def of(cls, alone: Matrix, with_model: Matrix, answers: Indices) -> "HeldOut":
        chosen = alone.argmax(axis=1)
        return cls(
            alone.max(axis=1),
            (chosen == answers).astype(float),
            with_model.max(axis=1),
            (with_model.argmax(axis=1) == answers).astype(float),
            with_model[np.arange(len(chosen)), chosen],
        )

    def skip_threshold(self) -> float:
        """The confidence from which the examples alone lose almost nothing to the model."""
        order = np.argsort(-self.alone_confidence, kind="stable")
        # The expected loss varies far less from pool to pool than a count of errors.
        loss = np.cumsum((self.confidence - self.agreement)[order])
        # Skipping is not shown to be safe by a handful of examples: one more might have been lost.
        allowed = _MAX_LOSS_FROM_SKIPPING * len(order) - 0.1
        return _lowest(self.alone_confidence[order], loss <= allowed)

    def abstain_threshold(self, accuracy: float, skip_threshold: float) -> float:
        """The confidence from which answers are right at least this often."""
        skipped = self.alone_confidence >= skip_threshold
        confidence = np.where(skipped, self.alone_confidence, self.confidence)
        order = np.argsort(-confidence, kind="stable")
        confidence = confidence[order]
        answered = np.arange(1, len(order) + 1)
        # The errors that were made and those that were expected are two estimates of one rate.
        right = np.cumsum(np.where(skipped, self.alone_right, self.right)[order] + confidence) / 2
        lower_bound = betaincinv(right + 0.5, answered - right + 0.5, _RISK)
        return _lowest(confidence, lower_bound >= accuracy)


def _lowest(confidence: Matrix, is_safe: NDArray[np.bool_]) -> float:
    """The lowest safe threshold, of confidences in falling order. Equal ones pass together."""
    is_last = np.append(confidence[1:] < confidence[:-1], True)
    return float(confidence[is_safe & is_last].min(initial=np.inf))
