"""numba's decorator, with its cache outside the installed package, and a prefetch intrinsic."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import event
from numba.extending import intrinsic

from ensprompt_chains.paths import cache_folder
from ensprompt_chains.progress import notify

F = TypeVar("F", bound=Callable[..., Any])
_READ, _KEEP_NEAR, _DATA = 0, 2, 1


class _CompileNotice(event.Listener):
    """numba sends the event only for code that is not in its cache."""

    is_shown = False

    def on_start(self, event: Any) -> None:
        module = event.data["dispatcher"].py_func.__module__
        if not self.is_shown and str(module).startswith(f"{__package__}."):
            self.is_shown = True
            notify("Compiling for this machine. This happens once and takes up to ten seconds.")

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())  # type: ignore[no-untyped-call]


def compiled(**options: Any) -> Callable[[F], F]:
    """`njit`, cached in our folder unless the user has set NUMBA_CACHE_DIR."""

    def decorate(function: F) -> F:
        config: Any = numba.config
        configured = config.CACHE_DIR
        config.CACHE_DIR = configured or str(cache_folder() / "numba")  # It is read only now.
        try:
            return cast(F, numba.njit(cache=True, **options)(function))
        finally:
            config.CACHE_DIR = configured

    return decorate


def _prefetch(_: Any, array: Any, position: Any) -> tuple[Any, Any]:
    """Start to load `array[position]` into the cache. A position past the end does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address, flag = builder.gep(data, [arguments[1]]), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, flag(_READ), flag(_KEEP_NEAR), flag(_DATA)])

    return types.void(array, position), emit


prefetch: Any = intrinsic(_prefetch)
