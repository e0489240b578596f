"""Arithmetic that numba lacks: bfloat16, an `exp` that vectorizes, and a tiled matrix product.

numpy has no bfloat16 either, so an array of it is one of uint16: the upper halves of float32s.
"""

from typing import Any, cast

import numba
import numpy as np
import torch
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from ensprompt_chains.jit import F

# A tile's sums fill 24 of AVX-512's 32 registers.
TILE_ROWS, _TILE_COLUMNS = 6, 64
_COLUMNS = list(range(_TILE_COLUMNS))
_EVEN_THEN_ODD = _COLUMNS[::2] + _COLUMNS[1::2]
_ALIGNMENT = cgutils.int32_t(1)

_LOG2_E, _LN_2 = np.float32(np.log2(np.e)), np.float32(np.log(2))
_MAX_EXPONENT = np.float32(87)
_TAYLOR = tuple(np.float32(1 / one) for one in (720, 120, 24, 6, 2, 1, 1))

_KERNEL_OPTIONS: dict[str, Any] = {
    "fastmath": True,
    "error_model": "numpy",
    # Or the process that compiles a kernel runs another copy than later ones load from the cache,
    # with its sums in another order.
    "forceinline": True,
    # A kernel allocates nothing, so it need not count references.
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def kernel(function: F) -> F:
    """Compile a function that only other compiled code calls."""
    return cast(F, numba.njit(**_KERNEL_OPTIONS)(function))


def as_array(tensor: torch.Tensor) -> Any:
    """A view of a float32 or bfloat16 tensor."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def widen(value: Any) -> Any:
    """An array's element as a float32."""


def narrow(value: Any, array: Any) -> Any:
    """A float32 as an element of the array."""


@overload(widen, strict=False)
def _widen(value: Any) -> Any:
    if value == types.uint16:
        return lambda value: np.uint32(np.uint32(value) << 16).view(np.float32)
    return lambda value: value


@overload(narrow, strict=False)
def _narrow(value: Any, array: Any) -> Any:
    def to_nearest_even(value: Any, array: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        return np.uint16(np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16)

    return to_nearest_even if array.dtype == types.uint16 else lambda value, array: value


@kernel
def exp(x: Any) -> Any:
    """To float32's precision, as 2^n times a Taylor polynomial. A tiny result is exactly 0."""
    clipped = max(min(x, _MAX_EXPONENT), -_MAX_EXPONENT)
    n = np.rint(clipped * _LOG2_E)
    rest, value = clipped - n * _LN_2, np.float32(0)
    for coefficient in _TAYLOR:
        value = value * rest + coefficient
    power = np.int32((np.int32(n) + 127) << 23).view(np.float32)
    return value * power if x > -_MAX_EXPONENT else np.float32(0)


def _larger(_: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """The larger of two float32s. A loop that takes Python's `max` is not vectorized."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [one.type for one in values])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.maxnum.f32")
        return builder.call(function, values, fastmath=("fast",))

    return types.float32(types.float32, types.float32), emit


larger: Any = intrinsic(_larger)


def _add_product(_: Any, out: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """`out += left @ right`, with `right` cut to fit, for up to `TILE_ROWS` contiguous rows.

    LLVM would not keep the sums in registers by itself, which is several times as fast.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        tile = _Tile(context, builder, signature.args, values)
        for rows in range(1, TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", tile.rows, tile.rows.type(rows))):
                tile.emit(rows)

    return types.void(out, left, right), emit


add_product: Any = intrinsic(_add_product)


class _Tile:
    """Writes the LLVM code of `add_product`, for a number of rows that is known as it compiles."""

    OUT, LEFT, RIGHT = range(3)

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self._context, self._builder, self._kinds = context, builder, kinds
        self._arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(kinds, values, strict=True)
        ]
        self.rows, self._width = cgutils.unpack_tuple(builder, self._arrays[self.OUT].shape)
        _, self._depth = cgutils.unpack_tuple(builder, self._arrays[self.LEFT].shape)

    def emit(self, rows: int) -> None:
        builder, index, short = self._builder, cgutils.intp_t, ir.IntType(16)
        numbers = [index(row) for row in range(rows)]
        # bfloat16 is cheapest to widen with its even columns first, so the sums are in that order.
        is_half = self._kinds[self.RIGHT].dtype == types.uint16
        order = _EVEN_THEN_ODD if is_half else _COLUMNS
        steps = cgutils.for_range_slice(builder, index(0), self._width, index(_TILE_COLUMNS))
        with steps as (column, _):
            bounds = [builder.sub(self._width, column), index(_TILE_COLUMNS)]
            limit = self._repeat(builder.trunc(self._call("smin.i64", index, bounds), short))
            mask = builder.icmp_signed("<", _vector(short)(_COLUMNS), limit)
            starts = [self._load(self.OUT, row, column, mask) for row in numbers]
            sums = [cgutils.alloca_once_value(builder, self._pick(one, order)) for one in starts]
            with cgutils.for_range(builder, self._depth) as loop:
                right = self._load(self.RIGHT, loop.index, column, mask)
                right = self._widen(right) if is_half else right
                for row, total in zip(numbers, sums, strict=True):
                    left = self._repeat(builder.load(self._address(self.LEFT, row, loop.index)))
                    terms = [left, right, builder.load(total)]
                    builder.store(self._call("fma.v64f32", right.type, terms), total)
            for row, total in zip(numbers, sums, strict=True):
                ordered = self._pick(builder.load(total), [order.index(one) for one in _COLUMNS])
                arguments = [ordered, self._address(self.OUT, row, column), _ALIGNMENT, mask]
                self._call("masked.store.v64f32.p0", ir.VoidType(), arguments)

    def _address(self, array: int, row: Any, column: Any) -> Any:
        kind, given = self._kinds[array], self._arrays[array]
        return cgutils.get_item_pointer(self._context, self._builder, kind, given, [row, column])

    def _load(self, array: int, row: Any, column: Any, mask: Any) -> Any:
        """The elements from this column on that the mask allows, and zeros for the rest."""
        is_half = self._kinds[array].dtype == types.uint16
        kind = _vector(ir.IntType(16) if is_half else ir.FloatType())
        arguments = [self._address(array, row, column), _ALIGNMENT, mask, kind(None)]
        return self._call(f"masked.load.v64{'i16' if is_half else 'f32'}.p0", kind, arguments)

    def _widen(self, halves: Any) -> Any:
        builder, kind = self._builder, ir.VectorType(cgutils.int32_t, _TILE_COLUMNS // 2)
        pairs = builder.bitcast(halves, kind)
        even, odd = builder.shl(pairs, kind(16)), builder.and_(pairs, kind(-1 << 16))
        joined = builder.shuffle_vector(even, odd, _vector(cgutils.int32_t)(_COLUMNS))
        return builder.bitcast(joined, _vector(ir.FloatType()))

    def _pick(self, vector: Any, columns: list[int]) -> Any:
        return self._builder.shuffle_vector(vector, vector, _vector(cgutils.int32_t)(columns))

    def _repeat(self, value: Any) -> Any:
        first = self._builder.insert_element(_vector(value.type)(None), value, cgutils.int32_t(0))
        return self._pick(first, [0] * _TILE_COLUMNS)

    def _call(self, name: str, result: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(result, [one.type for one in arguments])
        function = cgutils.get_or_insert_function(self._builder.module, kind, f"llvm.{name}")
        return self._builder.call(function, arguments)


def _vector(element: Any) -> Any:
    return ir.VectorType(element, _TILE_COLUMNS)
