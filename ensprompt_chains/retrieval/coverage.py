"""SCOI's greedy choice (Tang, Wang and Wu, arXiv 2408.04872)."""

from collections.abc import Sequence

import numpy as np

from ensprompt_chains.retrieval.formula import Floats

_NOISE = 1e-9  # Sums that differ by less are equal but for the order of addition.


def cover(measures: Sequence[Floats], k: int) -> list[int]:
    """`k` candidates that cover the input best, by each measure in turn.

    A measure has a row for each candidate and a column for each part of the input. A set of
    candidates scores the sum of each column's maximum.
    """
    picked: list[int] = []
    working: list[int] = []
    records = [-np.inf] * len(measures)
    while len(picked) < min(k, len(measures[0])):
        turn = len(picked) % len(measures)
        covered = measures[turn][working].max(axis=0, initial=0)
        scores = np.maximum(measures[turn], covered).sum(axis=1)
        scores[picked] = -np.inf
        best = int(np.argmax(scores >= scores.max() - _NOISE))
        if scores[best] > records[turn] + _NOISE:
            picked.append(best)
            working.append(best)
            records[turn] = scores[best]
        else:
            working, records[turn] = [], -np.inf
    return picked
