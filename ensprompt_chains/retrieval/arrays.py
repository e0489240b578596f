"""Array types, and the few operations that numpy lacks."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Arrays = dict[str, NDArray[Any]]


def top_k(scores: Floats, k: int) -> Ints:
    """The positions of the `k` highest scores; the earlier of two equal ones comes first."""
    costs = -scores
    if len(costs) <= max(k, 256):
        return costs.argsort(kind="stable")[:k]
    last = np.partition(costs, k - 1)[k - 1]
    best: Ints = np.concatenate([(costs < last).nonzero()[0], (costs == last).nonzero()[0][:k]])
    return best.take(costs[best].argsort(kind="stable")[:k])


def join_ranges(starts: Ints, sizes: Ints) -> Ints:
    """`range(start, start + size)` for each pair, end to end."""
    positions: Ints = (starts + sizes - sizes.cumsum()).repeat(sizes)
    positions += np.arange(len(positions))
    return positions


class GrowableArray:
    """An array that can gain rows while other threads read the earlier ones."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = self._buffer = array

    def extend(self, rows: ArrayLike, start: int | None = None) -> int:
        start = len(self.array) if start is None else start
        stop = start + np.shape(rows)[0]
        if stop > len(self._buffer) or not self._buffer.flags.writeable:
            buffer = np.empty((2 * stop, *self.array.shape[1:]), self.array.dtype)
            buffer[:start] = self.array[:start]
            self._buffer = buffer
        self._buffer[start:stop] = rows
        self.array = self._buffer[:stop]
        return start

    def widen(self, width: int) -> None:
        if more := width - self.array.shape[1]:
            self.array = self._buffer = np.pad(self.array, ((0, 0), (0, more)))
