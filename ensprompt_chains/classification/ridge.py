"""Kernel ridge regression onto the labels, whose held-out predictions have a closed form.

The exact solution takes cubic time, so a large pool is split into blocks whose predictions are
averaged (Zhang, Duchi and Wainwright, arXiv 1305.5029). An edit solves one block again.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from scipy import linalg

from ensprompt_chains.classification.kernels import Kernel
from ensprompt_chains.classification.rows import Key, Matrix, Row, partition

BLOCK_SIZE = 2000
_INTERCEPT = 0.1  # Added to the kernel, it lets a label's share of the examples count.


class _Block:
    def __init__(
        self, rows: Sequence[Row], kernel: Kernel, penalty: float, solution: Matrix | None = None
    ) -> None:
        self.rows, self.kernel, self.penalty = rows, kernel, penalty
        self.positions = {row.key: position for position, row in enumerate(rows)}
        self.features = kernel.features(rows)
        self.labels, columns = np.unique([row.label for row in rows], return_inverse=True)
        if solution is None:
            solution = _inverse(self) @ np.eye(len(self.labels))[columns]
        self.solution = solution.reshape(len(rows), len(self.labels))

    def predict(self, similarity: Matrix, without: Sequence[Collection[Key]]) -> Matrix:
        """Each input's scores as they would be had the block been solved without those rows."""
        similarity = similarity + _INTERCEPT
        scores = similarity @ self.solution
        for i, keys in enumerate(without):
            if out := [self.positions[key] for key in keys if key in self.positions]:
                inverse = _inverse(self)[out]
                change = np.linalg.solve(inverse[:, out], self.solution[out])
                scores[i] -= inverse @ similarity[i] @ change
        return scores


@lru_cache(maxsize=3)  # One for each head. Kept by every block, they would outweigh the examples.
def _inverse(block: _Block) -> Matrix:
    gram = block.kernel(block.features, block.features) + _INTERCEPT
    factor = linalg.cho_factor(gram + block.penalty * np.eye(len(gram)))
    return np.asarray(linalg.cho_solve(factor, np.eye(len(gram))))


@dataclass(frozen=True)
class RidgeHead:
    """Scores every label for an input, from its similarity to the examples."""

    kernel: Kernel
    penalty: float
    blocks: Sequence[_Block]

    @classmethod
    def fit(
        cls, rows: Sequence[Row], kernel: Kernel, penalty: float, solution: Matrix | None = None
    ) -> Self:
        """Given the `solution` of an earlier fit to the same rows, it solves nothing."""
        blocks, start = [], 0
        for part in partition(rows, BLOCK_SIZE):
            known = None
            if solution is not None:
                size = len(part) * len({row.label for row in part})
                known, start = solution[start : start + size], start + size
            blocks.append(_Block(part, kernel, penalty, known))
        return cls(kernel, penalty, blocks)

    @property
    def solution(self) -> Matrix:
        return np.concatenate([block.solution.ravel() for block in self.blocks])

    def scores(
        self, inputs: Sequence[Row], labels: Sequence[str], without: Sequence[Collection[Key]]
    ) -> Matrix:
        """A row for each input and a column for each of the sorted labels."""
        features = self.kernel.features(inputs)
        total = np.zeros((len(inputs), len(labels)))
        for block in self.blocks:
            columns = np.searchsorted(labels, block.labels)
            total[:, columns] += block.predict(self.kernel(features, block.features), without)
        # Among many labels the best score stands far out, more than the odds on it do.
        scale = len(labels) ** -0.5
        return np.asarray(scale * np.arcsinh(total / max(len(self.blocks), 1) / scale))

    def nearest(self, row: Row, count: int) -> list[Key]:
        """The examples that are most like an input, best first."""
        features = self.kernel.features([row])
        found = []
        for block in self.blocks:
            similarity = self.kernel(features, block.features)[0]
            best = np.argsort(-similarity, kind="stable")[:count]
            found += [(-similarity[i], block.rows[i].key) for i in best]
        return [key for _, key in sorted(found)[:count]]

    def edited(self, key: Key, row: Row | None) -> Self:
        """A copy with the row of this key replaced, added or, for None, removed."""
        holder = next((block for block in self.blocks if key in block.positions), None)
        if holder is None and row is None:
            return self
        old = holder or min(self.blocks, key=lambda block: len(block.rows), default=None)
        rows = [one for one in (old.rows if old else ()) if one.key != key] + ([row] if row else [])
        new = [_Block(rows, self.kernel, self.penalty)] if rows else []
        return replace(self, blocks=[block for block in self.blocks if block is not old] + new)
