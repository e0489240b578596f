"""An array that is cheap to add to."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Growing:
    """An array that can gain rows while other threads read the earlier ones."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = self._room = array

    def extend(self, rows: ArrayLike, start: int | None = None) -> int:
        start = len(self.array) if start is None else start
        stop = start + np.shape(rows)[0]
        if stop > len(self._room) or not self._room.flags.writeable:
            room = np.empty((2 * stop, *self.array.shape[1:]), self.array.dtype)
            room[:start] = self.array[:start]
            self._room = room
        self._room[start:stop] = rows
        self.array = self._room[:stop]
        return start

    def widen(self, width: int) -> None:
        if more := width - self.array.shape[1]:
            self.array = self._room = np.pad(self.array, ((0, 0), (0, more)))
