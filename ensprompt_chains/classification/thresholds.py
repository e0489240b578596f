"""When to skip the model and when to abstain, as shown on held-out examples."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from ensprompt_chains.classification.rows import Mask, Matrix

_MAX_LOSS_FROM_SKIPPING = 0.003
# Taken off the allowed total loss, so that a handful of examples cannot show skipping to be safe.
_LOSS_MARGIN = 0.1
# The chance that the true accuracy is under the target: the lower bound is this quantile.
_RISK = 0.25
_JEFFREYS_PRIOR = 0.5


class HeldOut(NamedTuple):
    """How each example was classified without its own row: by the examples, and with the model."""

    alone_confidence: Matrix
    #: 1 or 0, so that all the fields are stored as one array.
    alone_right: Matrix
    confidence: Matrix
    right: Matrix
    #: The probability, with the model, of the answer that the examples alone chose.
    agreement: Matrix

    def skip_threshold(self) -> float:
        """The confidence from which the examples alone lose almost nothing to the model."""
        order = np.argsort(-self.alone_confidence, kind="stable")
        # The expected loss varies far less from pool to pool than a count of errors.
        loss = np.cumsum((self.confidence - self.agreement)[order])
        allowed = _MAX_LOSS_FROM_SKIPPING * len(order) - _LOSS_MARGIN
        return _lowest_safe(self.alone_confidence[order], loss <= allowed)

    def abstain_threshold(self, accuracy: float, skip_threshold: float) -> float:
        """The confidence from which answers are right at least this often."""
        skipped = self.alone_confidence >= skip_threshold
        confidence = np.where(skipped, self.alone_confidence, self.confidence)
        order = np.argsort(-confidence, kind="stable")
        confidence = confidence[order]
        answered = np.arange(1, len(order) + 1)
        # The errors that were made and those that were expected are two estimates of one rate.
        was_right = np.where(skipped, self.alone_right, self.right)[order]
        right = np.cumsum(was_right + confidence) / 2
        wrong = answered - right
        lower_bound = betaincinv(right + _JEFFREYS_PRIOR, wrong + _JEFFREYS_PRIOR, _RISK)
        return _lowest_safe(confidence, lower_bound >= accuracy)


def _lowest_safe(confidence: Matrix, is_safe: Mask) -> float:
    """Of confidences in falling order; infinity if none is safe. Equal ones pass together."""
    is_last = np.append(confidence[1:] < confidence[:-1], True)
    return float(confidence[is_safe & is_last].min(initial=np.inf))
