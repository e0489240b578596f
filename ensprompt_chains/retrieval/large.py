"""When compiled loops take over from numpy. Results are the same either way."""

from functools import cache
from importlib.util import find_spec

# Below this, numpy answers in a few milliseconds and loading numba would cost more than it saves.
_LARGE = 100_000


def is_large(rows: int) -> bool:
    return rows >= _LARGE


def worth_compiling(rows: int) -> bool:
    return is_large(rows) and _has_numba()


@cache
def _has_numba() -> bool:
    return find_spec("numba") is not None
