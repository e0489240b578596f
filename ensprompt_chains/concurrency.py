"""Async helpers, with which one synchronous body also serves async callers."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from threading import Event, local
from typing import Any, TypeVar, TypeVarTuple

from anyio import CapacityLimiter, to_thread
from langchain_core.runnables.config import (
    ContextThreadPoolExecutor,
    RunnableConfig,
    get_config_list,
)

T = TypeVar("T")
Item = TypeVar("Item")
Args = TypeVarTuple("Args")
#: The `config` of a Runnable's `batch`.
Configs = RunnableConfig | list[RunnableConfig] | None

_Loop = asyncio.AbstractEventLoop | None
_worker = local()
_cancellations: ContextVar[tuple[Event, ...]] = ContextVar("cancellations", default=())


def caller_loop() -> _Loop:
    """The event loop of the async caller that this thread works for, if any."""
    return getattr(_worker, "loop", None)


def with_caller_loop(loop: _Loop, function: Callable[[*Args], T], *args: *Args) -> T:
    """Call a function, within which `call_sync_or_async` awaits on this loop."""
    outer, _worker.loop = caller_loop(), loop
    try:
        return function(*args)
    finally:
        _worker.loop = outer


async def run_in_thread(function: Callable[[*Args], T], *args: *Args) -> T:
    """Run a function in a worker thread, which `raise_if_cancelled` stops if the caller gives up.

    The thread is not from asyncio's default pool: `call_sync_or_async` waits in it for LangChain
    code that needs that pool, which would deadlock under load.
    """
    loop, cancelled = asyncio.get_running_loop(), Event()

    def work() -> T:
        _cancellations.set((*_cancellations.get(), cancelled))
        return with_caller_loop(loop, function, *args)

    # Nested work must not queue for the threads that are waiting for it.
    limiter = CapacityLimiter(1) if _cancellations.get() else None
    try:
        return await to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
    except asyncio.CancelledError:
        cancelled.set()
        raise


def raise_if_cancelled() -> None:
    """Long work calls this between its steps, as a thread cannot be cancelled from outside."""
    if any(event.is_set() for event in _cancellations.get()):
        raise asyncio.CancelledError


def call_sync_or_async(
    blocking: Callable[[*Args], T],
    awaitable: Callable[[*Args], Coroutine[Any, Any, T]],
    *args: *Args,
) -> T:
    """Call third-party code in the way that we were called, since some of it is async only."""
    if (loop := caller_loop()) is None:
        return blocking(*args)
    raise_if_cancelled()
    return asyncio.run_coroutine_threadsafe(awaitable(*args), loop).result()


def map_concurrently(
    function: Callable[[Item], T], items: Sequence[Item], limit: int | None = None
) -> list[T]:
    """Overlap calls that may wait on a network, as LangChain's own `batch` does."""
    if len(items) <= 1:
        return [function(item) for item in items]
    loop = caller_loop()
    with ContextThreadPoolExecutor(limit) as threads:
        return list(threads.map(lambda item: with_caller_loop(loop, function, item), list(items)))


def with_max_concurrency(config: Configs, count: int, default: int | None) -> list[RunnableConfig]:
    """A config for each input of a batch. One that sets no `max_concurrency` gets the default."""
    return [
        {**one, "max_concurrency": one.get("max_concurrency") or default}
        for one in get_config_list(config, count)
    ]
