"""Takes replies from prompt to finish, in batches that fit the memory."""

import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from transformers import PreTrainedModel

from ensprompt_chains.errors import ModelError
from ensprompt_chains.models.huggingface.batch import Batch
from ensprompt_chains.models.huggingface.cache import RecentPrompts
from ensprompt_chains.models.huggingface.network import Network
from ensprompt_chains.models.huggingface.reply import Reply

MAX_ROWS = 128
# Only CUDA has an exception class for this; MPS and the CPU raise a RuntimeError.
OUT_OF_MEMORY = re.compile("OutOfMemory|out of memory|can't allocate memory|not enough memory")


class Scheduler:
    """Threads take turns a step at a time, so a stream that nobody reads holds up no one."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._network = Network(model)
        self._recent = RecentPrompts()
        self._turn = threading.Lock()
        self._queue: deque[Reply] = deque()
        self._serving = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Scheduler, (self._network.model,)

    def finish(self, replies: Sequence[Reply]) -> None:
        """Finish the replies. Lone ones that arrive while another is made share the next batch."""
        if len(replies) != 1:
            self._run_out(replies)
            return
        self._queue.extend(replies)
        with self._serving:
            if replies[0].finish_reason:
                return
            queued = [self._queue.popleft() for _ in range(len(self._queue))]
            if queued != list(replies):
                with suppress(Exception):  # It may be another's fault. Each meets its own below.
                    self._run_out(queued)
            self._run_out(replies)

    def _run_out(self, replies: Sequence[Reply]) -> None:
        for _ in self.run([reply for reply in replies if not reply.finish_reason]):
            pass

    def run(self, replies: Sequence[Reply]) -> Iterator[None]:
        """Finish the replies, yielding whenever some have grown."""
        waiting = sorted(replies, key=lambda reply: -reply.max_length)
        max_rows = MAX_ROWS if self._network.can_pad else 1
        while waiting:
            chosen = self._choose(waiting, max_rows)
            try:
                yield from self._finish(Batch(chosen, self._network, self._recent))
            except RuntimeError as error:
                if not OUT_OF_MEMORY.search(repr(error)):
                    raise
                if len(chosen) == 1 and not self._recent.prompts:
                    raise ModelError(
                        f"Out of memory on one prompt of {chosen[0].prompt_length:,} tokens. "
                        "Shorten it, lower max_tokens or use a smaller model."
                    ) from error
                # The replies keep their tokens, and go on from there in smaller batches.
                max_rows = max(len(chosen) // 2, 1)
                self._recent.prompts = []
            waiting = [reply for reply in waiting if not reply.finish_reason]

    def _choose(self, waiting: Sequence[Reply], max_rows: int) -> list[Reply]:
        """The longest replies that fit the token budget, none padded to over twice its length."""
        width = waiting[0].max_length
        if len(waiting) == 1 or width > self._network.stable_length:
            return [waiting[0]]
        rows = min(max(self._network.token_budget() // width, 1), max_rows)
        return [reply for reply in waiting[:rows] if 2 * reply.max_length >= width]

    def _finish(self, batch: Batch) -> Iterator[None]:
        while batch.replies:
            with self._turn:
                batch.step()
            yield
