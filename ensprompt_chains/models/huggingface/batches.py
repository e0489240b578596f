"""The two ways to decode sequences together: on our cache, or on the model's own."""

import math
from asyncio import CancelledError
from collections.abc import Sequence

import torch
from transformers import Cache

from ensprompt_chains.models.huggingface.drafts import MAX_DRAFT
from ensprompt_chains.models.huggingface.kv_cache import PrefixCache, Shared, shared_length
from ensprompt_chains.models.huggingface.network import Network
from ensprompt_chains.models.huggingface.passes import Pass
from ensprompt_chains.models.huggingface.prefill import prefill
from ensprompt_chains.models.huggingface.sequence import TokenSequence

# A shorter prefix is cheaper to copy into every row.
MIN_SHARED_PREFIX = 32
# Most replies are far shorter than their limit, so room for them is added as they grow.
SPARE_COLUMNS = 2 * MAX_DRAFT
GROWTH = 1.25


class ContinuousBatch:
    """Waiting sequences take the rows of finished ones, and each step checks a draft for each."""

    def __init__(
        self,
        sequences: Sequence[TokenSequence],
        max_rows: int,
        network: Network,
        prefixes: PrefixCache,
    ) -> None:
        #: Those in the cache, in the order of its rows. It holds all but their last tokens.
        self.sequences: list[TokenSequence] = []
        self._waiting = _longest_first(sequences)
        self._max_rows, self._network, self._prefixes = max_rows, network, prefixes
        self._budget = network.token_budget()
        self._cache = network.new_cache(0, 0)
        self._shared: Shared | None = None

    @property
    def _offset(self) -> int:
        """How many of each sequence's tokens are in the shared prefix, and not in its row."""
        return self._shared.length if self._shared else 0

    @property
    def is_done(self) -> bool:
        return not (self.sequences or self._waiting)

    @torch.inference_mode()
    def step(self) -> None:
        """Add a token or more to some sequences, and drop those that are finished."""
        if self._waiting and not self._cache.rows:
            self._share_prefix()
        if admitted := self._take_waiting():
            self._admit(admitted)
        elif self.sequences:
            self._decode()
        live = _fill_gaps([one.is_running for one in self.sequences])
        for place, row in enumerate(live):
            if place != row:
                self._cache.move(row, place)
        self.sequences = [self.sequences[row] for row in live]

    def _share_prefix(self) -> None:
        network, (first, *others) = self._network, self._waiting
        longest = max(one.max_length for one in self._waiting)
        length = min(
            (shared_length(first.tokens[:-1], one.tokens[:-1]) for one in others), default=0
        )
        if length >= MIN_SHARED_PREFIX and network.can_share_prefix(longest):
            cache, prefix = network.new_cache(1, length), [first.tokens[:length]]
            sources = self._prefixes.with_states(len(cache.states))
            filled = prefill(network, prefix, cache, self._check, drafts=[()], sources=sources)
            self._prefixes.add(filled.last, self._budget // 2)
            self._shared = Shared(cache, length)

    def _take_waiting(self) -> list[TokenSequence]:
        """The longest that fit, once half of the rows are free. None is under half the longest."""
        if not self._waiting:
            return []
        width = self._width([*self.sequences, self._waiting[0]])
        free = self._rows_that_fit(width) - len(self.sequences)
        if free < min(len(self.sequences), len(self._waiting)):
            return []
        longest = self._width(self._waiting[:1])
        taken = [one for one in self._waiting[:free] if 2 * self._width([one]) >= longest]
        del self._waiting[: len(taken)]
        return [one for one in taken if one.is_running]

    def _admit(self, admitted: Sequence[TokenSequence]) -> None:
        first_row = len(self.sequences)
        self.sequences += admitted
        rows, width = len(self.sequences), self._width(self.sequences)
        if rows > self._cache.rows or width > self._cache.columns:
            self._cache.resize(rows, width)
        drafts = self._drafts(admitted)
        filled = prefill(
            self._network,
            [one.tokens[self._offset :] for one in admitted],
            self._cache,
            self._check,
            drafts=drafts,
            first_row=first_row,
            sources=[] if self._shared else self._prefixes.with_states(len(self._cache.states)),
            shared=self._shared,
        )
        if not self._shared:
            self._prefixes.add(filled.last, self._budget // 2)
        self.sequences[first_row:] = [admitted[index] for index in filled.order]
        _advance(self.sequences[first_row:], filled.logits, [drafts[i] for i in filled.order])

    def _decode(self) -> None:
        drafts = self._drafts(self.sequences)
        new = [[one.tokens[-1], *own] for one, own in zip(self.sequences, drafts, strict=True)]
        ends = [len(one.tokens) - 1 - self._offset for one in self.sequences]
        if any(end + len(own) > self._cache.columns for end, own in zip(ends, new, strict=True)):
            self._grow()
            kept = len(self.sequences)
            del drafts[kept:], new[kept:], ends[kept:]
        batch = Pass.appending(new, ends, [len(own) for own in new], offset=self._offset)
        logits = self._network.feed(batch, self._cache, self._shared).logits
        _advance(self.sequences, logits, drafts)

    def _drafts(self, sequences: Sequence[TokenSequence]) -> list[list[int]]:
        # A drafted token is worth its place in the pass if it is likely enough to save a step.
        rows = len(sequences)
        min_chance = rows / (rows + self._network.tokens_per_overhead)
        drafts = [one.draft(min_chance) for one in sequences]
        if self._network.is_fused:
            return drafts
        # Every row is padded to the longest, so a place must be of use to enough of them.
        limit = sorted(map(len, drafts))[-math.ceil(rows * min_chance)]
        return [own[:limit] for own in drafts]

    def _grow(self) -> None:
        """Rows that no longer fit go back to wait, and are read again later."""
        width = self._width(self.sequences)
        rows = min(self._rows_that_fit(width), len(self.sequences))
        self._waiting = _longest_first([*self._waiting, *self.sequences[rows:]])
        del self.sequences[rows:]
        ample = min(int(width * GROWTH), (self._budget - self._offset) // rows)
        self._cache.resize(rows, max(ample, width))

    def _width(self, sequences: Sequence[TokenSequence]) -> int:
        return max(len(one.tokens) for one in sequences) - self._offset + SPARE_COLUMNS

    def _rows_that_fit(self, width: int) -> int:
        return min(max((self._budget - self._offset) // width, 1), self._max_rows)

    def _check(self) -> None:
        if not any(one.is_running for one in [*self.sequences, *self._waiting]):
            raise CancelledError


class PaddedBatch:
    """For any architecture: the longest sequences that fit, padded on the left, a token a step."""

    def __init__(self, sequences: Sequence[TokenSequence], max_rows: int, network: Network) -> None:
        ordered = sorted(sequences, key=lambda one: -one.max_length)
        width = ordered[0].max_length
        is_alone = not network.can_pad or width > network.stable_length
        rows = 1 if is_alone else min(max(network.token_budget() // width, 1), max_rows)
        self.sequences = [one for one in ordered[:rows] if 2 * one.max_length >= width]
        self._network = network
        self._cache: Cache | None = None

    @property
    def is_done(self) -> bool:
        return not self.sequences

    @torch.inference_mode()
    def step(self) -> None:
        rows = [one.tokens for one in self.sequences]
        if len(rows[0]) == self._network.stable_length + 1:
            self._cache = None
        new = max(map(len, rows)) if self._cache is None else 1
        logits, self._cache = self._network.forward(rows, new, self._cache)
        _advance(self.sequences, logits, [[]] * len(rows))
        live = [row for row, one in enumerate(self.sequences) if one.is_running]
        if self._cache is not None and 0 < len(live) < len(rows):
            self._cache.reorder_cache(torch.LongTensor(live))
        self.sequences = [self.sequences[row] for row in live]


def _longest_first(sequences: Sequence[TokenSequence]) -> list[TokenSequence]:
    return sorted(sequences, key=lambda one: -len(one.tokens))


def _advance(
    sequences: Sequence[TokenSequence], logits: torch.Tensor, drafts: Sequence[Sequence[int]]
) -> None:
    """Each sequence has a row of logits, and one more after each token of its draft."""
    best, start = logits.max(1).indices.tolist(), 0
    for sequence, draft in zip(sequences, drafts, strict=True):
        for row, guess in enumerate([*draft, None], start):
            sequence.advance(logits[row], best[row])
            if sequence.finish_reason or sequence.tokens[-1] != guess:
                break
        start += 1 + len(draft)


def _fill_gaps(alive: Sequence[bool]) -> list[int]:
    """The live rows, with the last ones moved into the gaps so that most stay where they are."""
    live = [row for row, is_alive in enumerate(alive) if is_alive]
    return [row if alive[row] else live.pop() for row in range(len(live))]
