"""An example as bytes and back, with the types of its values intact."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import ormsgpack

# What tables hold beyond MessagePack's own types. A type's position is its stored code.
_READERS: dict[type, Callable[[Any], Any]] = {
    tuple: tuple,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
}
_NO_CONVERSIONS = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


def pack(value: object) -> bytes:
    """Raises TypeError for a value that would not come back as it went in."""
    return ormsgpack.packb(value, default=_extend, option=_NO_CONVERSIONS)


def unpack(pieces: Sequence[bytes | memoryview], count: int) -> list[Any]:
    """The `count` values that these pieces hold."""
    as_array = b"".join([b"\xdd", count.to_bytes(4), *pieces])
    return ormsgpack.unpackb(as_array, ext_hook=_restore)  # type: ignore[no-any-return]


def _extend(value: Any) -> ormsgpack.Ext:
    if type(value) not in _READERS:
        raise TypeError(type(value).__name__)
    plain = list(value) if isinstance(value, tuple) else str(value)
    return ormsgpack.Ext(list(_READERS).index(type(value)), pack(plain))


def _restore(code: int, data: bytes) -> Any:
    return list(_READERS.values())[code](*unpack([data], 1))
