"""Loops compiled with numba, which take over from numpy in large pools, with the same results.

The modules here import numba, so import them only where `should_accelerate`.
"""

from functools import cache
from importlib.util import find_spec

# Below this, numpy answers in a few milliseconds and loading numba would cost more than it saves.
_MIN_ROWS = 100_000


def is_large(rows: int) -> bool:
    return rows >= _MIN_ROWS


def should_accelerate(rows: int) -> bool:
    return is_large(rows) and _has_numba()


@cache
def _has_numba() -> bool:
    return find_spec("numba") is not None
