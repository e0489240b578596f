"""The examples that a selector chooses from, packed as MessagePack."""

import re
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import accumulate, chain, count, islice
from operator import length_hint
from threading import RLock
from typing import Any, Self, TypeVar, cast
from uuid import UUID
from weakref import WeakValueDictionary

import numpy as np
import ormsgpack
from xxhash import xxh3_128_digest

from ensprompt_chains.errors import MAX_EXAMPLES, InputError
from ensprompt_chains.files import as_examples
from ensprompt_chains.retrieval.arrays import Arrays
from ensprompt_chains.retrieval.order import Order

T = TypeVar("T")

_BATCH = 512  # Examples that fit in a core's own cache while they are worked on.
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_DEPTH = 8  # A value may contain itself.
# What tables hold beyond MessagePack's own types. A type's position is its stored code.
_READERS: dict[type, Callable[[Any], Any]] = {
    tuple: tuple,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
    str: lambda data: data.decode(errors="surrogatepass"),
}
_NO_CONVERSIONS = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


class Pool:
    """Examples in order. Each has an id too, which no edit changes or uses again.

    The examples that a pool starts with are packed and never change, so pools with equal ones
    share them and all that is derived from them. Edits are the pool's own. One thread at a time
    may make them, while any others read.
    """

    def __init__(self, examples: Iterable[Mapping[str, Any]] = ()) -> None:
        self._base: _Rows
        self._added: list[bytes | dict[str, Any]]
        self.order: Order
        # Retired rows are left behind, which takes packing the others anew.
        if isinstance(examples, Pool) and not len((order := examples.order).retired):
            self._base, self.order = examples._base, order
            self._added = examples._added[: order.stored - self._base.size]
        else:
            self._base, self._added = _pack_all(as_examples(examples)), []
            self.order = Order.of(self._base.size)

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, position: int) -> dict[str, Any]:
        order = self.order
        return self.by_id(order.ids_at([range(len(order))[position]]))[0]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        order = self.order
        ids = map(order.ids_at, batches(range(len(order))))
        return chain.from_iterable(map(self.by_id, ids))

    def __repr__(self) -> str:
        return f"Pool(examples={len(self)})"

    def take(self, positions: Sequence[int]) -> list[dict[str, Any]]:
        """Fresh copies of the examples at these positions."""
        return self.by_id(self.order.ids_at(positions))

    def by_id(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        """Fresh copies of these examples, even if they have since been removed."""
        size = self._base.size
        if max(ids, default=0) < size:
            return self._base.take(ids)
        packed = iter(self._base.take([i for i in ids if i < size]))
        return [next(packed) if i < size else _fresh_copy(self._added[i - size]) for i in ids]

    def append(self, example: Mapping[str, Any]) -> None:
        self.replace([], example)

    def replace(self, ids: Sequence[int], example: Mapping[str, Any]) -> None:
        """Put an example in place of the first of these, or else last, and remove the others."""
        order, row = self.order, _stored_form(example, len(self))
        # Syncing a source again and again must not fill the memory with equal rows.
        if len(ids) == 1 and type(row) is bytes and row == _stored_form(self.by_id(ids)[0], 0):
            return
        # A slice, since an interrupted edit may have left a row behind.
        self._added[order.stored - self._base.size :] = [row]
        self.order = order.replacing(ids)

    def remove(self, ids: Sequence[int]) -> None:
        if ids:
            self.order = self.order.without(ids)

    def shared(self, key: Hashable, build: Callable[[int], T]) -> T:
        """`build(n)`, called once for all the pools that start with the same `n` examples."""
        with self._base.lock:
            if key not in self._base.derived:
                self._base.derived[key] = build(self._base.size)
            return cast(T, self._base.derived[key])

    def share(self, key: Hashable, value: T) -> T:
        """Make `value` what `shared` returns from now on."""
        self._base.derived[key] = value
        return value

    def packed(self) -> "Pool":
        """An equal pool that starts with all of these examples."""
        copy = Pool(self)
        return Pool(iter(copy)) if copy._added else copy

    def to_arrays(self) -> Arrays:
        base = self.packed()._base
        for position, example in base.objects.items():
            kinds = {key: type(value).__name__ for key, value in example.items()}
            raise InputError(
                f"Example {position} cannot be saved; its values are {kinds}. Use text keys, and "
                "values that are text, numbers, bytes, dates, or lists and dicts of those."
            )
        return {"data": np.asarray(base.data), "starts": np.asarray(base.starts)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        pool = cls()
        pool._base = _interned(arrays["data"], arrays["starts"], {})
        pool.order = Order.of(pool._base.size)
        return pool


def batches(ids: Sequence[int]) -> Iterator[Sequence[int]]:
    """Slices that are quick to unpack together."""
    return (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))


class _Rows:
    """Packed examples, end to end. The few that cannot be packed stay `objects`."""

    def __init__(self, data: Any, starts: Any, objects: dict[int, dict[str, Any]]) -> None:
        self.data, self.starts, self.objects = memoryview(data), memoryview(starts), objects
        self.size = len(starts) - 1
        self.derived: dict[Hashable, object] = {}
        self.lock = RLock()

    def take(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        data, starts = self.data, self.starts
        if isinstance(ids, range) and ids.step == 1:
            rows = unpack([data[starts[ids.start] : starts[ids.stop]]], len(ids))
        else:
            rows = unpack([data[starts[i] : starts[i + 1]] for i in ids], len(ids))
        if self.objects:
            return [row or dict(self.objects.get(i, ())) for i, row in zip(ids, rows, strict=True)]
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        return _interned, (np.asarray(self.data), np.asarray(self.starts), self.objects)

    def __deepcopy__(self, memo: object) -> Self:
        return self


_alive: WeakValueDictionary[bytes, _Rows] = WeakValueDictionary()


def _interned(data: Any, starts: Any, objects: dict[int, dict[str, Any]]) -> _Rows:
    rows = _Rows(data, starts, objects)
    return rows if objects else _alive.setdefault(xxh3_128_digest(data), rows)


def _pack_all(examples: Iterable[Mapping[str, Any]]) -> _Rows:
    data, starts = bytearray(), array("q", [0])
    objects: dict[int, dict[str, Any]] = {}
    _check_size(length_hint(examples))
    packed: Iterator[Any] = map(_stored_form, examples, count())
    # Each is packed as it comes, since a generator may change one dict and yield it again.
    while rows := list(islice(packed, _BATCH)):
        first = len(starts) - 1
        _check_size(first + len(rows))
        if dict in map(type, rows):
            objects |= {i: row for i, row in enumerate(rows, first) if isinstance(row, dict)}
            rows = [pack({}) if isinstance(row, dict) else row for row in rows]
        data += b"".join(rows)
        starts.extend(accumulate(map(len, rows), initial=starts.pop()))
    return _interned(data, starts, objects)


def _check_size(count: int) -> None:
    if count > MAX_EXAMPLES:
        raise InputError(
            f"The pool has over {MAX_EXAMPLES:,} examples. Take a sample, or put them in a "
            "search cluster and use RetrieverExampleSelector."
        )


def _stored_form(example: Any, position: int) -> bytes | dict[str, Any]:
    """The example as bytes, or else a copy of it."""
    if type(example) is not dict and not isinstance(example, Mapping):
        raise InputError(
            f"Example {position} is a {type(example).__name__}. "
            'Give each example as a dict, such as {"question": ..., "answer": ...}.'
        )
    try:
        return pack(example if type(example) is dict else dict(example))
    except TypeError:
        return dict(example)


def _fresh_copy(added: bytes | dict[str, Any]) -> dict[str, Any]:
    return dict(added) if isinstance(added, dict) else unpack([added], 1)[0]


def pack(value: object) -> bytes:
    """Raises TypeError for a value that would not come back as it went in."""
    try:
        return ormsgpack.packb(value, default=_to_extension, option=_NO_CONVERSIONS)
    except TypeError:
        return ormsgpack.packb(_escaped(value), default=_to_extension, option=_NO_CONVERSIONS)


def _escaped(value: Any, depth: int = 0) -> Any:
    """The value with each text that holds half of a surrogate pair, and so is no UTF-8, wrapped."""
    if type(value) is str and _SURROGATE.search(value):
        return _extension(str, value.encode(errors="surrogatepass"))
    if type(value) is list and depth < _MAX_DEPTH:
        return [_escaped(item, depth + 1) for item in value]
    if type(value) is dict and depth < _MAX_DEPTH:
        return {key: _escaped(item, depth + 1) for key, item in value.items()}
    return value


def unpack(pieces: Sequence[bytes | memoryview], count: int) -> list[Any]:
    """The `count` values that these pieces hold."""
    as_array = b"".join([b"\xdd", count.to_bytes(4), *pieces])
    return ormsgpack.unpackb(as_array, ext_hook=_from_extension)  # type: ignore[no-any-return]


def _to_extension(value: Any) -> ormsgpack.Ext:
    if type(value) not in _READERS:
        raise TypeError(type(value).__name__)
    return _extension(type(value), list(value) if isinstance(value, tuple) else str(value))


def _extension(kind: type, plain: object) -> ormsgpack.Ext:
    return ormsgpack.Ext(list(_READERS).index(kind), pack(plain))


def _from_extension(code: int, data: bytes) -> Any:
    return list(_READERS.values())[code](*unpack([data], 1))
