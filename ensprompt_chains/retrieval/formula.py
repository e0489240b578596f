"""BM25 as Lucene defines it: a term adds `rarity * saturation` to a row's score."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]

K1, B = 1.2, 0.75
GRID = 2.0**-36


def rarity(rows_with_term: Ints, rows: int) -> Floats:
    return np.log1p((rows - rows_with_term + 0.5) / (rows_with_term + 0.5))


def saturation(counts: Ints, lengths: Ints, mean_length: float) -> Floats:
    """Between 0 and 1. Scaling the mean length by r scales this by between 1 and r."""
    return counts / (counts + (K1 * (1 - B) + K1 * B / mean_length * lengths))


def on_grid(addends: Floats) -> Floats:
    """Rounded so that sums are exact. Otherwise the order of a query's words could break a tie."""
    steps: Floats = np.rint(addends / GRID)
    return steps * GRID
