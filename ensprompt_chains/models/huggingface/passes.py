"""One forward pass over the rows of a cache. Prompts, drafts and label tries are all fed so."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray

from ensprompt_chains.models.huggingface.kv_cache import RowCache, Shared

Indices = NDArray[np.int64]


class Pass(NamedTuple):
    """New tokens, ordered by row and then by column. The rows are consecutive."""

    tokens: Indices
    #: Where in the cache each token's keys and values go.
    rows: Indices
    columns: Indices
    #: For each column, its position in the text.
    positions: Indices
    #: For each token, the columns of its row that it attends to. None is after its own.
    visible: NDArray[np.bool_]
    #: The tokens whose outputs are needed, in order.
    wanted: Indices

    @classmethod
    def appending(
        cls,
        new: Sequence[Sequence[int]],
        ends: Sequence[int],
        outputs: Sequence[int],
        *,
        first_row: int = 0,
        offset: int = 0,
    ) -> Self:
        """Each row's `new` tokens follow its `ends` columns, and the last `outputs` are wanted.

        `offset` is the position of column 0, which follows any shared prefix.
        """
        counts = np.array([len(tokens) for tokens in new])
        rows = np.repeat(np.arange(len(new)), counts)
        from_end = np.cumsum(counts)[rows] - np.arange(len(rows))
        columns = (counts + ends)[rows] - from_end
        width = np.arange(columns.max() + 1)
        return cls(
            tokens=np.array([token for tokens in new for token in tokens]),
            rows=rows + first_row,
            columns=columns,
            positions=width + offset,
            visible=width <= columns[:, None],
            wanted=np.flatnonzero(from_end <= np.array(outputs)[rows]),
        )

    def within(self, window: int | None) -> NDArray[np.bool_]:
        """`visible`, less the columns that a sliding window has left behind."""
        if not window or self.positions.max() < window:
            return self.visible
        return self.visible & (self.positions > self.positions[self.columns, None] - window)


class Request(NamedTuple):
    """What to compute for the wanted tokens. Without logits, a pass ends at the deepest layer."""

    logits: bool = True
    #: Numbered as transformers numbers `hidden_states`.
    layers: Sequence[int] = ()


class Outputs(NamedTuple):
    """A row for each wanted token. `logits` is empty unless it was requested."""

    logits: torch.Tensor
    states: list[torch.Tensor]


class Decoder(Protocol):
    """A way to run a model's layers on our cache."""

    #: The layout of the `RowCache` that it needs.
    keys_by_feature: bool

    def feed(
        self, batch: Pass, cache: RowCache, shared: Shared | None, request: Request
    ) -> Outputs:
        """Write the tokens' keys and values into the cache, and compute the wanted outputs."""
