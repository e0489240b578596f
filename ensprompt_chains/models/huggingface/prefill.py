"""Reads a batch of prompts, computing what they share with each other or the past only once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from transformers import Cache

from ensprompt_chains.models.huggingface.kv_cache import Prefix, allocate, cache_over, shared_length
from ensprompt_chains.models.huggingface.network import Network

# Starting a pass costs about this share of a full one, so less waste is not worth another.
TOLERATED_WASTE = 1 / 16


class Prefilled(NamedTuple):
    """A batch that is ready to decode."""

    #: Which prompt each row of `logits` and `cache` belongs to.
    order: list[int]
    logits: torch.Tensor
    cache: Cache
    #: The last row's prompt, as a view into the cache.
    last: Prefix


@dataclass(eq=False)
class _Prompt:
    """`tokens` is what follows the shared prefix; the first `known` can be copied from `source`."""

    index: int
    whole: Sequence[int]
    tokens: Sequence[int]
    source: Prefix | None = None
    known: int = 0

    @property
    def unknown(self) -> int:
        return len(self.tokens) - self.known

    def overlap(self, tokens: Sequence[int]) -> int:
        # The last token is always fed, as its output is the score of the next.
        return min(shared_length(self.tokens, tokens), len(self.tokens) - 1)

    def consider(self, sources: Sequence[Prefix]) -> None:
        for source in sources:
            if (overlap := self.overlap(source.tokens)) > self.known:
                self.source, self.known = source, overlap


def prefill(
    network: Network,
    prompts: Sequence[Sequence[int]],
    before_pass: Callable[[], None],
    *,
    sources: Sequence[Prefix] = (),
    shared: Prefix | None = None,
) -> Prefilled:
    """Fill one cache, in which all prompts end at the same column, a few rows a pass."""
    start = len(shared.tokens) if shared else 0
    waiting = [_Prompt(index, whole, whole[start:]) for index, whole in enumerate(prompts)]
    end = max(len(prompt.tokens) for prompt in waiting)
    room = [allocate(sample, len(prompts), end) for sample in network.sample_states]
    order: list[int] = []
    logits = []
    while waiting:
        before_pass()
        for prompt in waiting:
            prompt.consider(sources)
        group = _next_group(waiting, network.tokens_per_pass)
        waiting = [prompt for prompt in waiting if prompt not in group]
        rows = [states[len(order) : len(order) + len(group), :, :end] for states in room]
        scores, sources = _read(network, group, rows, shared)
        logits.append(scores)
        order += [prompt.index for prompt in group]
    return Prefilled(order, torch.cat(logits), cache_over(room, end), sources[-1])


def _next_group(waiting: Sequence[_Prompt], budget: int) -> list[_Prompt]:
    """Prompts with about as much left to read, less any that would gain by waiting for another."""
    first, *others = sorted(waiting, key=lambda prompt: -prompt.unknown)
    group, waste = [first], 0
    for prompt in others:
        if (len(group) + 1) * first.unknown > budget:
            break
        repeated = max(prompt.overlap(other.tokens) for other in group) - prompt.known
        cost = first.unknown - prompt.unknown + max(repeated, 0)
        if waste + cost <= budget * TOLERATED_WASTE:
            group.append(prompt)
            waste += cost
    return group


def _read(
    network: Network, group: Sequence[_Prompt], room: Sequence[torch.Tensor], shared: Prefix | None
) -> tuple[torch.Tensor, list[Prefix]]:
    """One pass. Rows with fewer unknown tokens repeat known ones, so none has a gap inside."""
    new = max(prompt.unknown for prompt in group)
    width = max(len(prompt.tokens) for prompt in group)
    prefixes = []
    for row, prompt in enumerate(group):
        own = [states[row, :, -len(prompt.tokens) :] for states in room]
        if prompt.source and (copied := len(prompt.tokens) - new) > 0:
            for target, origin in zip(own, prompt.source.states, strict=True):
                target[:, :copied] = origin[:, :copied]
        prefixes.append(Prefix(prompt.tokens, own))
    cache = cache_over([states[:, :, -width:] for states in room], width - new)
    logits, _ = network.forward([prompt.whole for prompt in group], new, cache, shared)
    return logits, prefixes
