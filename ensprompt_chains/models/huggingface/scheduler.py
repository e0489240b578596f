"""Generates sequences to their end, in batches that fit the memory."""

import re
import threading
from asyncio import CancelledError
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress

from transformers import PreTrainedModel

from ensprompt_chains.errors import ModelError
from ensprompt_chains.models.huggingface.batches import ContinuousBatch, PaddedBatch
from ensprompt_chains.models.huggingface.kv_cache import PrefixCache
from ensprompt_chains.models.huggingface.network import Network
from ensprompt_chains.models.huggingface.scoring import Scorer
from ensprompt_chains.models.huggingface.sequence import TokenSequence

MAX_ROWS = 128
# Only CUDA has an exception class for this; MPS and the CPU raise a RuntimeError.
OUT_OF_MEMORY = re.compile("MemoryError|out of memory|can't allocate memory|not enough memory")


class Scheduler:
    """Threads take turns a step at a time, so a stream that nobody reads holds up no one."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.network = Network(model)
        self._prefixes = PrefixCache()
        self._step_lock = threading.Lock()
        self.scorer = Scorer(self.network, self._prefixes, self._step_lock)
        self._queue: deque[TokenSequence] = deque()
        self._queue_lock = threading.Lock()

    def finish(self, sequences: Sequence[TokenSequence]) -> None:
        """Finish the sequences. Single ones that arrive while another runs share the next batch."""
        if len(sequences) != 1:
            self._finish_all(sequences)
            return
        self._queue.extend(sequences)
        with self._queue_lock:
            if sequences[0].finish_reason:  # In another caller's batch.
                return
            queued = [self._queue.popleft() for _ in range(len(self._queue))]
            if queued != list(sequences):
                with suppress(Exception):  # It may be another's fault. Each meets its own below.
                    self._finish_all(queued)
            self._finish_all(sequences)

    def _finish_all(self, sequences: Sequence[TokenSequence]) -> None:
        for _ in self.run(sequences):
            pass

    def run(self, sequences: Sequence[TokenSequence]) -> Iterator[None]:
        """Finish those that are not cancelled, yielding whenever some have grown."""
        max_rows = MAX_ROWS
        failed_alone: set[TokenSequence] = set()
        while waiting := [sequence for sequence in sequences if sequence.is_running]:
            if not (failed := (yield from self._run_batch(waiting, max_rows))):
                continue
            if len(failed) == 1:
                if failed[0] in failed_alone:
                    raise ModelError(
                        f"Out of memory on one prompt of {failed[0].prompt_length:,} tokens. "
                        "Shorten it, lower max_tokens or use a smaller model."
                    )
                failed_alone.add(failed[0])
            # The sequences keep their tokens, and go on from there in smaller batches.
            max_rows = max(len(failed) // 2, 1)
            self._prefixes.prompts = []

    def _run_batch(
        self, waiting: Sequence[TokenSequence], max_rows: int
    ) -> Generator[None, None, Sequence[TokenSequence]]:
        """Return those that memory ran out on, if any. The batch's cache is freed by then."""
        batch = self._batch(waiting, max_rows)
        try:
            while not batch.is_done:
                with self._step_lock:
                    batch.step()
                yield
        except CancelledError:
            pass
        except (MemoryError, RuntimeError) as error:
            if not OUT_OF_MEMORY.search(repr(error)):
                raise
            return batch.sequences or waiting[:1]
        return []

    def _batch(
        self, waiting: Sequence[TokenSequence], max_rows: int
    ) -> ContinuousBatch | PaddedBatch:
        if fed := [one for one in waiting if self.network.can_feed(one.max_length)]:
            return ContinuousBatch(fed, max_rows, self.network, self._prefixes)
        return PaddedBatch(waiting, max_rows, self.network)
