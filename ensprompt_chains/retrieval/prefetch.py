"""The processor's prefetch hint, which numba does not offer."""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

_READ, _KEEP_NEAR, _DATA = 0, 2, 1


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
