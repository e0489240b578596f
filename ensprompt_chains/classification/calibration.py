"""Fits the weights of some signals, for labels or for sets, and records how well they did."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ensprompt_chains.classification.label_sets import LabelSet
from ensprompt_chains.classification.predictions import Predictions
from ensprompt_chains.classification.rows import Row, indicators
from ensprompt_chains.classification.set_stacking import confidence, fit_set_weights
from ensprompt_chains.classification.settings import Weights
from ensprompt_chains.classification.stacking import Signals, cross_validate, fit_weights
from ensprompt_chains.classification.thresholds import HeldOut


@dataclass(frozen=True)
class Stack:
    """The weights of some signals, and how they did on held-out examples."""

    weights: Weights
    held_out: HeldOut


def fit_stack(
    signals: Signals, rows: Sequence[Row], labels: Sequence[str], alone: Predictions | None = None
) -> Stack:
    """If the signals include the model's, `alone` is what the examples said without them."""
    answers = indicators([row.label for row in rows], labels).astype(bool)
    if isinstance(rows[0].label, LabelSet):
        weights, sets = fit_set_weights(signals, answers, labels)
        own = Predictions.of_sets(weights, sets)
        alone = own if alone is None else alone
        agreement = confidence(weights, sets, alone.chosen)
    else:
        columns = answers.argmax(axis=1)
        weights = fit_weights(signals, columns, labels)
        own = Predictions.of_labels(cross_validate(signals, columns, labels))
        alone = own if alone is None else alone
        agreement = own.probabilities[alone.chosen]
    held_out = HeldOut(
        alone_confidence=alone.confidence,
        alone_right=np.all(alone.chosen == answers, axis=1).astype(float),
        confidence=own.confidence,
        right=np.all(own.chosen == answers, axis=1).astype(float),
        agreement=agreement,
    )
    return Stack(weights, held_out)
