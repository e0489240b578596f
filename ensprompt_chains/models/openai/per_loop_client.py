"""An async HTTP client that outlives an event loop, as a model outlives one `asyncio.run`."""

import asyncio
from functools import partial
from typing import Any

from openai import DefaultAsyncHttpxClient


class PerLoopClient(DefaultAsyncHttpxClient):
    """Keeps each loop's connections apart, since a connection fails on any loop but its own."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._new_client = partial(DefaultAsyncHttpxClient, **options)
        self._clients: dict[asyncio.AbstractEventLoop, DefaultAsyncHttpxClient] = {}

    async def send(self, *args: Any, **kwargs: Any) -> Any:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            for closed in [one for one in list(self._clients) if one.is_closed()]:
                self._clients.pop(closed, None)
            self._clients[loop] = self._new_client()
        return await self._clients[loop].send(*args, **kwargs)

    async def aclose(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()
        await super().aclose()
