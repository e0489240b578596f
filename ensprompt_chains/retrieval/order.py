"""Which rows of an append-only store are in a pool, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ensprompt_chains.retrieval.arrays import Ints

_NONE = np.zeros(0, np.int64)


class _Overrides(NamedTuple):
    """Maps each number to itself, except for some sorted keys."""

    keys: Ints = _NONE
    values: Ints = _NONE

    def apply(self, numbers: Ints) -> Ints:
        if not len(self.keys):
            return numbers
        at = self.keys[:-1].searchsorted(numbers)
        return np.where(self.keys[at] == numbers, self.values[at], numbers)

    def updated(self, changes: dict[int, int]) -> Self:
        keys = np.append(np.fromiter(changes, np.int64), self.keys)
        values = np.append(np.fromiter(changes.values(), np.int64), self.values)
        keys, firsts = np.unique(keys, return_index=True)
        return type(self)(keys, values[firsts])


@dataclass(frozen=True, eq=False)
class Order:
    """One state of a pool. Immutable, so a query that holds it sees no edit half made.

    A row keeps its id for good, and an edit only adds rows and retires others. Rows are ordered
    by their slot, which is their id or else the slot of the row that they replaced. A row's
    position is its slot, less the empty slots before it.
    """

    stored: int
    """How many ids there are, retired ones included."""
    retired: Ints
    """The ids that were removed or replaced, in that order."""
    _empty_slots: Ints
    _slot_of: _Overrides
    _id_in: _Overrides

    @classmethod
    def of(cls, size: int) -> Self:
        return cls(size, _NONE, _NONE, _Overrides(), _Overrides())

    def __len__(self) -> int:
        return self.stored - len(self.retired)

    def appended(self) -> Self:
        """With the next id at the end."""
        return replace(self, stored=self.stored + 1)

    def without(self, ids: Sequence[int]) -> Self:
        gone = np.array(ids, np.int64)
        return replace(
            self,
            retired=np.append(self.retired, gone),
            _empty_slots=np.union1d(self._empty_slots, self._slot_of.apply(gone)),
            _slot_of=self._slot_of.updated(dict.fromkeys(ids, -1)),
        )

    def replacing(self, ids: Sequence[int]) -> Self:
        """With the next id in place of the first of these, and without the others."""
        if not ids:
            return self.appended()
        slot, new = int(self._slot_of.apply(np.array(ids)).min()), self.stored
        rest = self.without(ids)
        return replace(
            rest,
            stored=new + 1,
            _empty_slots=np.append(rest._empty_slots[rest._empty_slots != slot], new),
            _slot_of=rest._slot_of.updated({new: slot}),
            _id_in=rest._id_in.updated({slot: new}),
        )

    def ids_at(self, positions: Sequence[int]) -> Sequence[int]:
        if not len(self.retired):
            return positions
        wanted = np.array(positions, np.int64)
        slots = wanted + self._rows_before_empty_slots.searchsorted(wanted, "right")
        ids: list[int] = self._id_in.apply(slots).tolist()
        return ids

    def slots(self, ids: ArrayLike) -> Ints:
        """What these rows are ordered by; -1 for a retired one."""
        return self._slot_of.apply(np.asarray(ids, np.int64))

    def has_replacements(self, start: int, stop: int) -> bool:
        """Whether a row with an id in this range may be out of the order of the ids."""
        return bool(((start <= self._id_in.values) & (self._id_in.values < stop)).any())

    @cached_property
    def ids(self) -> Ints:
        """Every row's id, in order."""
        by_slot = np.arange(self.stored)
        by_slot[self._id_in.keys] = self._id_in.values
        return np.delete(by_slot, self._empty_slots)

    @cached_property
    def _rows_before_empty_slots(self) -> Ints:
        return self._empty_slots - np.arange(len(self._empty_slots))
