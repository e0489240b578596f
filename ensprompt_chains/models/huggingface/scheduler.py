"""Generates sequences to their end, in batches that fit the memory."""

import re
import threading
from asyncio import CancelledError
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch
from transformers import Cache, PreTrainedModel

from ensprompt_chains.errors import ModelError
from ensprompt_chains.models.huggingface.kernels import forget_packed_weights
from ensprompt_chains.models.huggingface.kv_cache import Prefix, PrefixCache, shared_length
from ensprompt_chains.models.huggingface.network import Network
from ensprompt_chains.models.huggingface.prefill import prefill
from ensprompt_chains.models.huggingface.scoring import Scorer
from ensprompt_chains.models.huggingface.sequence import TokenSequence

# A shorter prefix is cheaper to copy into every row.
MIN_SHARED_PREFIX = 32
MAX_ROWS = 128
# Only CUDA has an exception class for this; MPS and the CPU raise a RuntimeError.
OUT_OF_MEMORY = re.compile("OutOfMemory|out of memory|can't allocate memory|not enough memory")


class Scheduler:
    """Threads take turns a step at a time, so a stream that nobody reads holds up no one."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.network = Network(model)
        self._prefixes = PrefixCache()
        self._step_lock = threading.Lock()
        self.scorer = Scorer(self.network, self._prefixes, self._step_lock)
        self._queue: deque[TokenSequence] = deque()
        self._queue_lock = threading.Lock()

    def forget(self) -> None:
        """Drop all that was computed from the weights."""
        with self._step_lock:
            self._prefixes.prompts = []
            forget_packed_weights(self.network.model)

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
        waiting = sorted(sequences, key=lambda sequence: -sequence.max_length)
        max_rows = MAX_ROWS if self.network.can_pad else 1
        while waiting := [sequence for sequence in waiting if sequence.is_running]:
            chosen = self._choose(waiting, max_rows)
            batch = _Batch(chosen, self.network, self._prefixes)
            try:
                while batch.sequences:
                    with self._step_lock:
                        batch.step()
                    yield
            except CancelledError:
                continue
            except RuntimeError as error:
                if not OUT_OF_MEMORY.search(repr(error)):
                    raise
                if len(chosen) == 1 and not self._prefixes.prompts:
                    raise ModelError(
                        f"Out of memory on one prompt of {chosen[0].prompt_length:,} tokens. "
                        "Shorten it, lower max_tokens or use a smaller model."
                    ) from error
                # The sequences keep their tokens, and go on from there in smaller batches.
                max_rows = max(len(chosen) // 2, 1)
                self._prefixes.prompts = []

    def _choose(self, waiting: Sequence[TokenSequence], max_rows: int) -> list[TokenSequence]:
        """The longest sequences that fit the token budget, none padded to twice its length."""
        width = waiting[0].max_length
        if len(waiting) == 1 or width > self.network.stable_length:
            return [waiting[0]]
        rows = min(max(self.network.token_budget() // width, 1), max_rows)
        return [sequence for sequence in waiting[:rows] if 2 * sequence.max_length >= width]


class _Batch:
    """`sequences` holds the unfinished ones, in the order of the cache's rows."""

    def __init__(
        self, sequences: Sequence[TokenSequence], network: Network, prefixes: PrefixCache
    ) -> None:
        self.sequences = list(sequences)
        self._network = network
        self._prefixes = prefixes
        self._cache: Cache | None = None
        self._shared: Prefix | None = None

    @torch.inference_mode()
    def step(self) -> None:
        """Add a token to each sequence, and drop those that it finishes."""
        rows = [sequence.tokens for sequence in self.sequences]
        if self._cache is None or len(rows[0]) == self._network.stable_length + 1:
            logits = self._prefill(rows)
        else:
            logits, self._cache = self._network.forward(rows, 1, self._cache, self._shared)
        for sequence, scores, best in zip(
            self.sequences, logits, logits.argmax(1).tolist(), strict=True
        ):
            sequence.advance(scores, best)

        live = _fill_gaps([sequence.is_running for sequence in self.sequences])
        if self._cache is not None and 0 < len(live) < len(rows):
            self._cache.reorder_cache(torch.LongTensor(live))
        self.sequences = [self.sequences[row] for row in live]

    def _prefill(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        network, longest = self._network, max(sequence.max_length for sequence in self.sequences)
        if not network.sample_states or longest > network.stable_length:
            logits, self._cache = network.forward(rows, max(map(len, rows)))
            return logits
        sources = self._prefixes.with_states(len(network.sample_states))
        shared = min(shared_length(rows[0], row[:-1]) for row in rows)
        if len(rows) > 1 and shared >= MIN_SHARED_PREFIX and network.can_share_prefix(longest):
            self._shared = prefill(
                network,
                [rows[0][:shared]],
                self._raise_if_all_cancelled,
                sources=sources,
            ).last
            filled = prefill(network, rows, self._raise_if_all_cancelled, shared=self._shared)
        else:
            filled = prefill(network, rows, self._raise_if_all_cancelled, sources=sources)
        self._prefixes.add(self._shared or filled.last)
        self._cache, self.sequences = filled.cache, [self.sequences[row] for row in filled.order]
        return filled.logits

    def _raise_if_all_cancelled(self) -> None:
        if not any(sequence.is_running for sequence in self.sequences):
            raise CancelledError


def _fill_gaps(alive: Sequence[bool]) -> list[int]:
    """The live rows, with the last ones moved into the gaps so that most stay where they are."""
    live = [row for row, is_alive in enumerate(alive) if is_alive]
    return [row if alive[row] else live.pop() for row in range(len(live))]
