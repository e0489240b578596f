"""Reads prompts into a cache, computing what they share with each other or the past only once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ensprompt_chains.models.huggingface.kv_cache import Prefix, RowCache, Shared, shared_length
from ensprompt_chains.models.huggingface.network import Network
from ensprompt_chains.models.huggingface.passes import Pass

# Starting a pass costs about this share of a full one, so less waste is not worth another.
TOLERATED_WASTE = 1 / 16
# A pass's mask has an element for each of its tokens and columns.
MAX_MASK_SIZE = 2**26


class Prefilled(NamedTuple):
    #: Which prompt each new row of the cache belongs to.
    order: list[int]
    #: For each in that order, the scores after its last token and after each token of its draft.
    logits: torch.Tensor
    #: The last row's prompt, as a view into the cache.
    last: Prefix


@dataclass(eq=False)
class _Prompt:
    """The first `known` tokens can be copied from `source`. The last `outputs` must be fed."""

    index: int
    tokens: Sequence[int]
    outputs: int
    source: Prefix | None = None
    known: int = 0

    @property
    def unknown(self) -> int:
        return len(self.tokens) - self.known

    def overlap(self, tokens: Sequence[int]) -> int:
        return min(shared_length(self.tokens, tokens), len(self.tokens) - self.outputs)

    def consider(self, sources: Sequence[Prefix]) -> None:
        for source in sources:
            if (overlap := self.overlap(source.tokens)) > self.known:
                self.source, self.known = source, overlap


def prefill(
    network: Network,
    prompts: Sequence[Sequence[int]],
    cache: RowCache,
    before_pass: Callable[[], None],
    *,
    drafts: Sequence[Sequence[int]],
    first_row: int = 0,
    sources: Sequence[Prefix] = (),
    shared: Shared | None = None,
) -> Prefilled:
    """Fill the rows from `first_row` on, a few a pass. `prompts` are what follows `shared`."""
    waiting = [
        _Prompt(index, [*tokens, *draft], 1 + len(draft))
        for index, (tokens, draft) in enumerate(zip(prompts, drafts, strict=True))
    ]
    order: list[int] = []
    logits = []
    limit = min(network.tokens_per_pass, MAX_MASK_SIZE // max(map(len, prompts)))
    while waiting:
        for prompt in waiting:
            prompt.consider(sources)
        group = _next_group(waiting, limit, padded=not network.is_fused)
        waiting = [prompt for prompt in waiting if prompt not in group]
        start = first_row + len(order)
        for row, prompt in enumerate(group, start):
            if prompt.source:
                cache.copy_in(row, prompt.source, prompt.known)
        # Only a prompt that is alone in its group can need more than one pass.
        while group[0].unknown:
            before_pass()
            new = [one.tokens[one.known : one.known + limit] for one in group]
            ends = [one.known for one in group]
            offset = shared.length if shared else 0
            outputs = [one.outputs - max(one.unknown - limit, 0) for one in group]
            batch = Pass.appending(new, ends, outputs, first_row=start, offset=offset)
            logits.append(network.feed(batch, cache, shared).logits)
            group[0].known += len(new[0])
        sources = [cache.prefix(row, prompt.tokens) for row, prompt in enumerate(group, start)]
        order += [prompt.index for prompt in group]
    return Prefilled(order, torch.cat(logits), sources[-1])


def _next_group(waiting: Sequence[_Prompt], limit: int, *, padded: bool) -> list[_Prompt]:
    """Prompts with about as much left to read, less any that would gain by waiting for another."""
    first, *others = sorted(waiting, key=lambda prompt: -prompt.unknown)
    group, size, waste = [first], first.unknown, 0
    for prompt in others:
        padding = first.unknown - prompt.unknown if padded else 0
        if size + prompt.unknown + padding > limit:
            break
        repeated = max(prompt.overlap(other.tokens) for other in group) - prompt.known
        cost = padding + max(repeated, 0)
        if waste + cost <= limit * TOLERATED_WASTE:
            group.append(prompt)
            size += prompt.unknown + padding
            waste += cost
    return group
