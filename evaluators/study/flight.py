"""The batches that have been sent to a model and have not been collected yet."""

from collections.abc import Iterator, Sequence
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Generic, Protocol, Self, TypeVar

from langchain_core.prompt_values import PromptValue

from evaluators.study.engine import Reply, Request

Label = TypeVar("Label")
Prompts = Sequence[PromptValue]


class Asker(Protocol):
    """An engine, or its replicas on a cluster."""

    concurrency: int

    def ask(self, request: Request, prompts: Prompts) -> list[Reply]: ...

    def close(self) -> None: ...


class Flight(Generic[Label]):
    """Asks on daemon threads, which unlike an executor's let Ctrl-C end a run that hangs."""

    def __init__(self, asker: Asker) -> None:
        self._asker = asker
        self._sent: SimpleQueue[tuple[Label, Request, Prompts] | None] = SimpleQueue()
        self._arrived: SimpleQueue[tuple[Label, list[Reply] | BaseException]] = SimpleQueue()
        self._count = self._threads = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _thread in range(self._threads):
            self._sent.put(None)

    def __len__(self) -> int:
        return self._count

    @property
    def is_full(self) -> bool:
        return self._count >= self._asker.concurrency

    @property
    def has_arrivals(self) -> bool:
        return not self._arrived.empty()

    def send(self, label: Label, request: Request, prompts: Prompts) -> None:
        self._count += 1
        if self._asker.concurrency == 1:  # Here, Ctrl-C can interrupt the model itself.
            self._ask(label, request, prompts)
            return
        self._sent.put((label, request, prompts))
        if self._threads < self._count:
            self._threads += 1
            Thread(target=copy_context().run, args=[self._serve], daemon=True).start()

    def arrivals(self, timeout: float | None = None) -> Iterator[tuple[Label, list[Reply]]]:
        """At least one batch's replies. Raises what a batch raised."""
        while True:
            label, replies = self._arrived.get(timeout=timeout)
            self._count -= 1
            if isinstance(replies, BaseException):
                raise replies
            yield label, replies
            if not self.has_arrivals:
                return

    def _serve(self) -> None:
        while batch := self._sent.get():
            self._ask(*batch)

    def _ask(self, label: Label, request: Request, prompts: Prompts) -> None:
        try:
            self._arrived.put((label, self._asker.ask(request, prompts)))
        except BaseException as error:
            self._arrived.put((label, error))
