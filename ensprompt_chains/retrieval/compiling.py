"""numba's decorator, with its cache outside the installed package."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from ensprompt_chains.paths import cache_folder

F = TypeVar("F", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[F], F]:
    """`njit`, cached in our folder unless the user has set NUMBA_CACHE_DIR."""

    def decorate(function: F) -> F:
        config: Any = numba.config
        usual = config.CACHE_DIR
        config.CACHE_DIR = usual or str(cache_folder() / "numba")  # It is read only now.
        try:
            return cast(F, numba.njit(cache=True, **options)(function))
        finally:
            config.CACHE_DIR = usual

    return decorate
