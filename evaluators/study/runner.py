"""Makes the calls that a store lacks, and saves each reply as it arrives."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from evaluators.study.cells import Cell, Prompted
from evaluators.study.engine import Engine, Reply
from evaluators.study.flight import Asker, Flight
from evaluators.study.store import Store

Work = Iterable[tuple[Cell, Sequence[int]]]

PATIENCE = 100  # Failures in a row.
_SECONDS_TO_FINISH = 2


class _Call(NamedTuple):
    cell: Cell
    prompt: Prompted
    failed_before: bool


class Runner:
    """Does one model's work, in as many calls of `run` as it takes."""

    def __init__(
        self,
        store: Store,
        engine: Engine,
        work: Work,
        *,
        workers: Asker | None = None,
        advance: Callable[[int], object] = int,
        retry: bool = True,
        patience: int = PATIENCE,
    ) -> None:
        """Without `retry`, a call that failed in an earlier run stays failed."""
        self._retry, self._patience = retry, patience
        self.store, self.engine, self.advance = store, engine, advance
        self.asker: Asker = workers or engine
        #: The calls made, failed ones included.
        self.calls = 0
        #: Whether so many calls failed in a row that the rest were not made.
        self.gave_up = False
        self._missing = self._find_missing(work)
        self._next: list[_Call] = []
        self._asked: set[bytes] = set()
        self._failures = 0

    def has_work(self) -> bool:
        """Whether any call is still to be made."""
        self._next = self._next or next(self._missing, [])
        return bool(self._next)

    def run(self, max_calls: int | None = None) -> None:
        """Make the missing calls, or at most `max_calls` more of them."""
        limit = None if max_calls is None else self.calls + max_calls
        with Flight[list[_Call]](self.asker) as flight:
            try:
                while self.has_work() and self.calls != limit and not self.gave_up:
                    if flight.is_full:
                        self._save(flight)
                        continue
                    size = self.engine.batch_size
                    size = size if limit is None else min(size, limit - self.calls)
                    batch, self._next = self._next[:size], self._next[size:]
                    self.calls += len(batch)
                    flight.send(batch, batch[0].cell.request, [one.prompt.value for one in batch])
                    if flight.has_arrivals:
                        self._save(flight)
                while flight:
                    self._save(flight)
            except BaseException:
                self._save_late_replies(flight)
                raise

    def _find_missing(self, work: Work) -> Iterator[list[_Call]]:
        """Record each trial, and yield a turn's calls that have no reply yet."""
        retries = []  # They come last, or calls that always fail would use up every capped run.
        for cell, positions in work:
            calls = []
            for position, prompt in zip(positions, cell.prompts(positions), strict=True):
                if isinstance(prompt, Exception):
                    self.store.add_trial(cell.id, position, None, error=str(prompt))
                    continue
                key, _, _, examples, nouns, dropped = prompt
                self.store.add_trial(
                    cell.id, position, key, examples=examples, nouns=nouns, dropped=dropped
                )
                outcome = True if key in self._asked else self.store.outcome(key)
                if outcome is None or (self._retry and not outcome):
                    self._asked.add(key)
                    calls.append(_Call(cell, prompt, failed_before=outcome is False))
            self.store.commit()  # An open transaction would keep `ensprompt report` waiting.
            self.advance(len(positions) - len(calls))
            if again := [call for call in calls if call.failed_before]:
                retries.append(again)
            if new := [call for call in calls if not call.failed_before]:
                yield new
        yield from retries

    def _save(self, flight: Flight[list[_Call]], timeout: float | None = None) -> None:
        """Wait for a batch, and commit it with all others that have arrived."""
        try:
            for batch, replies in flight.arrivals(timeout):
                for call, reply in zip(batch, replies, strict=True):
                    self._record(call, reply)
                self.advance(len(batch))
        finally:
            self.store.commit()

    def _record(self, call: _Call, reply: Reply) -> None:
        self.store.add_call(call.prompt.key, call.cell.model_id, call.prompt.text, reply)
        if reply.error is None:
            self._failures = 0
            self._asked.discard(call.prompt.key)  # The store knows it from here on.
        elif not call.failed_before:  # Items that always fail must not block a resumed run.
            self._failures += 1
            self.gave_up |= self._failures >= self._patience

    def _save_late_replies(self, flight: Flight[list[_Call]]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        while flight and (left := deadline - time.monotonic()) > 0:
            with suppress(Exception):  # The fault that ended the run is the one to report.
                self._save(flight, left)
