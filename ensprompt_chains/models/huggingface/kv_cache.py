"""Attention keys and values: a batch's, and those of prefixes that other prompts can reuse."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import torch

MAX_CACHED_PROMPTS = 4


class Prefix(NamedTuple):
    """Tokens, with each layer's keys and then values for them as (heads, tokens, features)."""

    tokens: Sequence[int]
    states: Sequence[torch.Tensor]


class RowCache:
    """Each layer's keys and then values, as (rows, heads, columns, features).

    A row's tokens begin at column 0. It is written in place, where the stock cache copies all
    that it holds to add a token or to drop a row. It keeps every column even under a sliding
    window, which the mask applies.
    """

    def __init__(
        self, samples: Sequence[torch.Tensor], rows: int, columns: int, *, keys_by_feature: bool
    ) -> None:
        """With `keys_by_feature`, one feature of all a row's keys is contiguous in memory."""
        self._keys_by_feature = keys_by_feature
        self.states = list(samples)
        self.rows = self.columns = 0
        self.resize(rows, columns)

    def resize(self, rows: int, columns: int) -> None:
        """Keep what fits. Layers move one at a time, so that memory never holds two caches."""
        kept = slice(min(rows, self.rows)), slice(None), slice(min(columns, self.columns))
        for number, old in enumerate(self.states):
            heads, _, features = old.shape[-3:]
            if self._keys_by_feature and number % 2 == 0:
                # Each feature begins a cache line.
                new = old.new_zeros(rows, heads, features, columns + -columns % 32).mT
            else:
                new = old.new_zeros(rows, heads, columns, features)
            if self.rows:
                new[kept] = old[kept]
            self.states[number] = new
        self.rows, self.columns = rows, columns

    def prefix(self, row: int, tokens: Sequence[int]) -> Prefix:
        """A view of a row's first columns, which hold these tokens."""
        return Prefix(tokens, [states[row, :, : len(tokens)] for states in self.states])

    def copy_in(self, row: int, source: Prefix, length: int) -> None:
        for target, origin in zip(self.states if length else (), source.states, strict=False):
            target[row, :, :length] = origin[:, :length]

    def move(self, origin: int, target: int) -> None:
        for states in self.states:
            states[target] = states[origin]


class Shared(NamedTuple):
    """A prefix that stands before every row of a batch, in a cache of its own."""

    cache: RowCache
    length: int


class PrefixCache:
    """The keys and values of a few earlier prompts, the latest first."""

    def __init__(self) -> None:
        self.prompts: list[Prefix] = []

    def with_states(self, count: int) -> list[Prefix]:
        """Those with at least this many tensors. A pass that skipped layers leaves fewer."""
        return [prompt for prompt in self.prompts if len(prompt.states) >= count]

    def add(self, prompt: Prefix, max_tokens: int) -> None:
        """Keep a copy of the prompt, in the place of any that it mostly repeats."""
        others = [
            old
            for old in self.prompts
            if 2 * shared_length(old.tokens, prompt.tokens) < len(old.tokens)
            or len(old.states) > len(prompt.states)
        ][: MAX_CACHED_PROMPTS - 1]
        while others and sum(len(one.tokens) for one in [prompt, *others]) > max_tokens:
            others.pop()
        self.prompts = others  # The rest is freed before the copy is made.
        self.prompts = [Prefix(prompt.tokens, [one.clone() for one in prompt.states]), *others]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two have in common at their start."""
    return sum(takewhile(bool, map(eq, first, second)))
