"""Runs a compiled function on torch's own OpenMP threads.

numba's `prange` would start a second pool, whose waiting threads take the cores from torch's.
"""

import ctypes
from typing import Any

import torch
from llvmlite import binding, ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ensprompt_chains.jit import compiled
from ensprompt_chains.models.huggingface.fused.simd import kernel


def _from_torch(symbol: str) -> str:
    """Make one of the OpenMP functions that torch links to callable, and return its new name."""
    function = getattr(ctypes.CDLL(torch._C.__file__), symbol)
    binding.add_symbol(f"torch_{symbol}", ctypes.cast(function, ctypes.c_void_p).value)
    return f"torch_{symbol}"


_PARALLEL = _from_torch("GOMP_parallel")
thread_number: Any = types.ExternalFunction(_from_torch("omp_get_thread_num"), types.int32())
thread_count: Any = types.ExternalFunction(_from_torch("omp_get_num_threads"), types.int32())

#: For the function that Python calls. numba caches it with all that it calls in turn, but
#: notices a change to that function's own file alone: after editing another, clear the cache.
launcher = compiled(nogil=True)


@kernel
def own_share(count: int) -> range:
    """This thread's part of `range(count)`."""
    number, threads = thread_number(), thread_count()
    return range(count * number // threads, count * (number + 1) // threads)


def on_threads(function: Any) -> Any:
    """For compiled code: given (threads, arguments), calls the function once on each thread."""

    def launch(typing: Any, threads: Any, arguments: Any) -> tuple[Any, Any]:
        signature = typing.resolve_function_type(types.Dispatcher(function), tuple(arguments), {})
        callee = function.get_compile_result(signature)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            context.add_linking_libs([callee.library])
            packed = cgutils.alloca_once_value(builder, values[1])
            kind = ir.FunctionType(ir.VoidType(), [packed.type])
            entry = ir.Function(builder.module, kind, builder.module.get_unique_name("on_thread"))
            entry.linkage = "internal"
            body = ir.IRBuilder(entry.append_basic_block())
            given = cgutils.unpack_tuple(body, body.load(entry.args[0]))
            context.call_internal_no_propagate(body, callee.fndesc, signature, given)
            body.ret_void()

            call = [entry, packed, builder.trunc(values[0], cgutils.int32_t), cgutils.int32_t(0)]
            kind = ir.FunctionType(ir.VoidType(), [one.type for one in call])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, _PARALLEL), call)

        return types.void(threads, arguments), emit

    return intrinsic(launch)
