"""Replies that grow together, a token a step."""

from collections.abc import Sequence

import torch
from transformers.cache_utils import Cache

from ensprompt_chains.models.huggingface.cache import Prefix, RecentPrompts, shared_length
from ensprompt_chains.models.huggingface.network import Network
from ensprompt_chains.models.huggingface.prefill import prefill
from ensprompt_chains.models.huggingface.reply import Reply

# A shorter prefix is cheaper to copy into every row.
MIN_STEM = 32


class Batch:
    """`replies` holds the unfinished ones, in the order of the cache's rows."""

    def __init__(self, replies: Sequence[Reply], network: Network, recent: RecentPrompts) -> None:
        self.replies = list(replies)
        self._network = network
        self._recent = recent
        self._cache: Cache | None = None
        self._stem: Prefix | None = None

    @torch.inference_mode()
    def step(self) -> None:
        """Add a token to each reply, and drop those that it finishes."""
        rows = [reply.tokens for reply in self.replies]
        if self._cache is None or len(rows[0]) == self._network.stable_length + 1:
            logits = self._read(rows)
        else:
            logits, self._cache = self._network.forward(rows, 1, self._cache, self._stem)
        for reply, scores, best in zip(
            self.replies, logits, logits.argmax(1).tolist(), strict=True
        ):
            reply.add(reply.sample(scores) if reply.temperature else best)

        live = _fill_gaps([not reply.finish_reason for reply in self.replies])
        if self._cache is not None and 0 < len(live) < len(rows):
            self._cache.reorder_cache(torch.LongTensor(live))
        self.replies = [self.replies[row] for row in live]

    def _read(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        network, longest = self._network, max(reply.max_length for reply in self.replies)
        if not network.sample_states or longest > network.stable_length:
            logits, self._cache = network.forward(rows, max(map(len, rows)))
            return logits
        shared = min(shared_length(rows[0], row[:-1]) for row in rows)
        if len(rows) > 1 and shared >= MIN_STEM and network.allows_stem(longest):
            self._stem = prefill(network, [rows[0][:shared]], sources=self._recent.prompts).last
            filled = prefill(network, rows, stem=self._stem)
        else:
            filled = prefill(network, rows, sources=self._recent.prompts)
        self._recent.add(self._stem or filled.last)
        self._cache, self.replies = filled.cache, [self.replies[row] for row in filled.order]
        return filled.logits


def _fill_gaps(alive: Sequence[bool]) -> list[int]:
    """The live rows, with the last ones moved into the gaps so that most stay where they are."""
    live = [row for row, is_alive in enumerate(alive) if is_alive]
    return [row if alive[row] else live.pop() for row in range(len(live))]
