"""Makes the calls that the store lacks, and saves each reply as it arrives."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from contextvars import copy_context
from itertools import chain
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from ensprompt_chains import InputError
from ensprompt_chains.concurrency import caller_loop, with_caller_loop
from ensprompt_chains.models.backend import Backend
from evaluators.execution.calls import Outcome
from evaluators.execution.cells import Cell, Request
from evaluators.store.database import Store
from evaluators.store.rows import Reply

Work = Iterable[tuple[Cell, Sequence[int]]]

MAX_FAILURES_IN_A_ROW = 100
_SECONDS_TO_FINISH = 2


class Executor:
    """Runs a model in this process. Its subclass for Ray runs it on workers."""

    def __init__(self, cell: Cell) -> None:
        self.backend: Backend = cell.backend
        self.model_name, self.is_free = cell.model_name, cell.is_reference
        #: How many batches are in flight at once.
        self.concurrency = cell.concurrency

    def ask(self, cell: Cell, requests: Sequence[Request]) -> list[Outcome]:
        cell.backend.load()  # Or it would count as the first calls' latency.
        return cell.ask(requests)

    def close(self) -> None:
        """Free the weights for the next model."""
        self.backend.release()


class _Batch(NamedTuple):
    cell: Cell
    requests: list[Request]
    #: Whether these calls failed in an earlier run.
    is_retry: bool


class Dispatcher:
    """Does one model's work, in as many calls of `run` as it takes."""

    def __init__(
        self,
        store: Store,
        executor: Executor,
        work: Work,
        *,
        objects: dict[Any, Any],
        advance: Callable[[int], object],
        retry: bool,
    ) -> None:
        """`objects` gets the outputs that are not text. Without `retry`, a failure stays one."""
        self.executor = executor
        self._store, self._objects, self._advance, self._retry = store, objects, advance, retry
        #: The calls made, failed ones included.
        self.calls = 0
        #: Whether so many calls failed in a row that the rest were not made.
        self.gave_up = False
        #: Why a cell was passed over.
        self.notes: list[str] = []
        self._passed_over: set[Cell] = set()
        self._missing = self._find_missing(work)
        self._next: _Batch | None = None
        self._asked: set[bytes] = set()
        self._failures, self._has_replied = 0, False

    def add(self, work: Work) -> None:
        """More work, to follow the rest."""
        self._missing = chain(self._missing, self._find_missing(work))

    def has_work(self) -> bool:
        """Whether any call is still to be made."""
        if self._next is None or not self._next.requests or self._next.cell in self._passed_over:
            wanted = (one for one in self._missing if one.cell not in self._passed_over)
            self._next = next(wanted, None)
        return self._next is not None

    def probe(self) -> None:
        """Make one call, unless a whole fit would have to come first."""
        if self.has_work() and self._next and not self._next.cell.calls_to_prepare:
            self.run(1)

    def run(self, max_calls: int | None = None) -> None:
        """Make the missing calls, or at most `max_calls` more of them."""
        limit = None if max_calls is None else self.calls + max_calls
        with closing(_InFlight(self.executor)) as batches:
            try:
                while self.has_work() and self.calls != limit and not self.gave_up:
                    if not self._prepare(limit):
                        continue
                    if len(batches) < self.executor.concurrency:
                        batches.send(self._take(limit))
                    if len(batches) >= self.executor.concurrency or batches.has_arrivals:
                        self._save(batches)
                while batches:
                    self._save(batches)
            except BaseException:
                deadline = time.monotonic() + _SECONDS_TO_FINISH
                while batches and (left := deadline - time.monotonic()) > 0:
                    with suppress(Exception):  # The fault that ended the run is the one to report.
                        self._save(batches, left)
                raise

    def _prepare(self, limit: int | None) -> bool:
        """Fit the next cell's chain, if it needs that. False if the cell has to be passed over."""
        assert self._next is not None
        cell = self._next.cell
        try:
            calls = cell.calls_to_prepare
            if limit is not None and self.calls + calls >= limit:
                raise InputError(f"Its fit takes {calls:,} calls. Raise the limit of calls.")
            self.calls += calls
            cell.prepare()
        except Exception as error:
            cause = cell.model.failure(error).error
            self.notes.append(f"{cell.name} was not run on {cell.task.name}. {cause}")
            self._passed_over.add(cell)
        return cell not in self._passed_over

    def _take(self, limit: int | None) -> _Batch:
        assert self._next is not None
        size = self._next.cell.batch_size
        size = size if limit is None else min(size, limit - self.calls)
        batch = self._next._replace(requests=self._next.requests[:size])
        del self._next.requests[:size]
        self.calls += len(batch.requests)
        return batch

    def _find_missing(self, work: Work) -> Iterator[_Batch]:
        """Record each trial, and yield a turn's calls that have no reply yet."""
        retries = []  # They come last, or calls that always fail would use up every capped run.
        for cell, positions in work:
            new, again = _Batch(cell, [], is_retry=False), _Batch(cell, [], is_retry=True)
            for position, request in zip(positions, cell.requests(positions), strict=True):
                if isinstance(request, Reply):
                    self._store.add_trial(cell.id, position, None)
                    self._store.finish_trial(cell.id, position, None, request.error, request.fault)
                    continue
                _, key, _, _, examples, nouns, dropped = request
                self._store.add_trial(cell.id, position, key, examples, nouns, dropped)
                if key in self._asked:
                    continue
                stored = self._store.reply(key)
                self._has_replied |= stored is not None and stored.error is None
                has_failed = stored is not None and stored.error is not None
                is_missing = stored is None or stored.is_outdated(is_local=cell.backend.is_local)
                if is_missing or (self._retry and has_failed):
                    self._asked.add(key)
                    (again if stored else new).requests.append(request)
            self._store.commit()  # An open transaction would keep `ensprompt report` waiting.
            self._advance(len(positions) - len(new.requests) - len(again.requests))
            if again.requests:
                retries.append(again)
            if new.requests:
                yield new
        yield from retries

    def _save(self, batches: "_InFlight", timeout: float | None = None) -> None:
        """Wait for a batch, and commit it with all others that have arrived."""
        try:
            for batch, outcomes in batches.arrivals(timeout):
                for request, outcome in zip(batch.requests, outcomes, strict=True):
                    self._record(batch, request, outcome)
                self._advance(len(outcomes))
        finally:
            self._store.commit()

    def _record(self, batch: _Batch, request: Request, outcome: Outcome) -> None:
        reply = outcome.reply
        self._store.add_call(request.key, batch.cell.model_id, request.text, reply)
        if outcome.object is not None:
            self._objects[request.key] = outcome.object
        if reply.error is None:
            self._asked.discard(request.key)  # The store knows it from here on.
        if reply.fault in (None, "unparsed"):
            self._failures, self._has_replied = 0, True
        # Once the model has replied, a prompt's own failures are no reason to stop. Nor must
        # items that always fail block a resumed run.
        elif not batch.is_retry and (reply.fault == "service" or not self._has_replied):
            self._failures += 1
            self.gave_up |= self._failures >= MAX_FAILURES_IN_A_ROW


class _InFlight:
    """Asks on daemon threads, which unlike an executor's let Ctrl-C end a run that hangs."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._sent: SimpleQueue[_Batch | None] = SimpleQueue()
        self._arrived: SimpleQueue[tuple[_Batch, list[Outcome] | BaseException]] = SimpleQueue()
        self._count = self._threads = 0

    def close(self) -> None:
        for _ in range(self._threads):
            self._sent.put(None)

    def __len__(self) -> int:
        return self._count

    @property
    def has_arrivals(self) -> bool:
        return not self._arrived.empty()

    def send(self, batch: _Batch) -> None:
        self._count += 1
        if self._executor.concurrency == 1:  # Here, Ctrl-C can interrupt the model itself.
            self._ask(batch)
            return
        self._sent.put(batch)
        if self._threads < self._count:
            self._threads += 1
            serving = [with_caller_loop, caller_loop(), self._serve]
            Thread(target=copy_context().run, args=serving, daemon=True).start()

    def arrivals(self, timeout: float | None) -> Iterator[tuple[_Batch, list[Outcome]]]:
        """At least one batch's outcomes. Raises what a batch raised."""
        while True:
            batch, outcomes = self._arrived.get(timeout=timeout)
            self._count -= 1
            if isinstance(outcomes, BaseException):
                raise outcomes
            yield batch, outcomes
            if not self.has_arrivals:
                return

    def _serve(self) -> None:
        while batch := self._sent.get():
            self._ask(batch)

    def _ask(self, batch: _Batch) -> None:
        try:
            self._arrived.put((batch, self._executor.ask(batch.cell, batch.requests)))
        except BaseException as error:
            self._arrived.put((batch, error))
