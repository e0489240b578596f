"""Attention keys and values: a batch's, and those of prefixes that other prompts can reuse."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

import torch
from transformers import Cache, DynamicLayer

# Most replies are far shorter than their limit, so room for them is added as they grow.
SPARE_COLUMNS = 16
GROWTH = 1.25
MAX_CACHED_PROMPTS = 4


class Prefix(NamedTuple):
    """Tokens, with each layer's keys and then values for them as (heads, tokens, features)."""

    tokens: Sequence[int]
    states: Sequence[torch.Tensor]


class PrefixCache:
    """The keys and values of a few earlier prompts, the latest first."""

    def __init__(self) -> None:
        self.prompts: list[Prefix] = []

    def with_states(self, count: int) -> list[Prefix]:
        """Those with at least this many tensors. A pass that skipped layers leaves fewer."""
        return [prompt for prompt in self.prompts if len(prompt.states) >= count]

    def add(self, prompt: Prefix) -> None:
        """Keep a copy of the prompt, in the place of any that it mostly repeats."""
        others = [
            old
            for old in self.prompts
            if 2 * shared_length(old.tokens, prompt.tokens) < len(old.tokens)
            or len(old.states) > len(prompt.states)
        ]
        copy = Prefix(prompt.tokens, [states.clone() for states in prompt.states])
        self.prompts = [copy, *others][:MAX_CACHED_PROMPTS]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two have in common at their start."""
    return sum(takewhile(bool, map(eq, first, second)))


def allocate(sample: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Room for states like the sample's, as (rows, heads, columns and some more, features)."""
    heads, _, features = sample.shape
    return sample.new_zeros(rows, heads, columns + SPARE_COLUMNS, features)


def cache_over(room: Sequence[torch.Tensor], filled: int) -> Cache:
    """A cache that writes into the room, whose first `filled` columns it takes as known."""
    pairs = zip(room[::2], room[1::2], strict=True)
    return Cache(layers=[_InPlaceLayer(keys, values, filled) for keys, values in pairs])


class _InPlaceLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    """The stock layer copies all that it holds to add a token or to drop a row.

    This one keeps every column even under a sliding window, which the model's mask applies.
    """

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, filled: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_initialized = True
        self._room = [keys, values]
        self._show(len(keys), filled)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, _, added, _ = key_states.shape
        if self._filled + added > self._room[0].shape[2]:
            self._grow(rows, int((self._filled + added) * GROWTH))
        keys, values = self._show(rows, self._filled + added)
        keys[:, :, -added:] = key_states
        values[:, :, -added:] = value_states
        return keys, values

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        """Keep these rows. One that moves must take the place of one that is dropped."""
        for place, row in enumerate(beam_idx.tolist()):
            if place != row:
                for states in self._room:
                    states[place, :, : self._filled] = states[row, :, : self._filled]
        self._show(len(beam_idx), self._filled)

    def _grow(self, rows: int, columns: int) -> None:
        for which, old in enumerate(self._room):
            self._room[which] = new = allocate(old[0], rows, columns)
            new[:, :, : self._filled] = old[:rows, :, : self._filled]

    def _show(self, rows: int, filled: int) -> tuple[torch.Tensor, torch.Tensor]:
        self._filled = filled
        self.keys, self.values = (states[:rows, :, :filled] for states in self._room)
        return self.keys, self.values
