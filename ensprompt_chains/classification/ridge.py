"""Kernel ridge regression onto the labels, whose held-out predictions have a closed form.

The exact solution takes cubic time, so a large pool is split into blocks whose predictions are
averaged (Zhang, Duchi and Wainwright, arXiv 1305.5029). That blurs fine distinctions, so half of
the score then comes from a regression on the input's nearest examples. An edit solves one block.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from ensprompt_chains.classification.kernels import Kernel
from ensprompt_chains.classification.label_sets import members
from ensprompt_chains.classification.rows import Key, Matrix, Row, indicators, partition

BLOCK_SIZE = 2000
_NEIGHBORS = 100
_LOCAL_SHARE = 0.5
_INTERCEPT = 0.1  # Added to the kernel, it lets a label's share of the examples count.


class _Block:
    def __init__(
        self, rows: Sequence[Row], kernel: Kernel, penalty: float, solution: Matrix | None = None
    ) -> None:
        self.rows, self.kernel, self.penalty = rows, kernel, penalty
        self.positions = {row.key: position for position, row in enumerate(rows)}
        self.features = kernel.features(rows)
        self.labels = _labels_in(rows)
        if solution is None:
            solution = _inverse(self) @ indicators([row.label for row in rows], self.labels)
        self.solution = solution.reshape(len(rows), len(self.labels))

    def find(self, keys: Collection[Key]) -> list[int]:
        return [self.positions[key] for key in keys if key in self.positions]

    def predict(self, similarity: Matrix, without: Sequence[Collection[Key]]) -> Matrix:
        """Each input's scores as they would be had the block been solved without those rows."""
        similarity = similarity + _INTERCEPT
        scores = similarity @ self.solution
        for i, keys in enumerate(without):
            if out := self.find(keys):
                inverse = _inverse(self)[out]
                change = np.linalg.solve(inverse[:, out], self.solution[out])
                scores[i] -= inverse @ similarity[i] @ change
        return scores


def _labels_in(rows: Sequence[Row]) -> list[str]:
    return sorted({one for row in rows for one in members(row.label)})


@lru_cache(maxsize=5)  # One for each head. Keeping every block's would take too much memory.
def _inverse(block: _Block) -> Matrix:
    factor = _factor(block.kernel(block.features, block.features), block.penalty)
    return np.asarray(linalg.cho_solve(factor, np.eye(len(block.rows))))


def _factor(gram: Matrix, penalty: float) -> tuple[Matrix, bool]:
    return linalg.cho_factor(gram + _INTERCEPT + penalty * np.eye(len(gram)))


class _Neighbor(NamedTuple):
    similarity: float
    block: _Block
    position: int


class _Search:
    """Keeps each input's nearest examples as the blocks go by."""

    def __init__(self, inputs: int, count: int) -> None:
        self._count = count
        self._blocks: list[_Block] = []
        self._similarity = np.zeros((inputs, 0))
        self._places = np.zeros((inputs, 0, 2), dtype=np.intp)

    def add(self, block: _Block, similarity: Matrix, without: Sequence[Collection[Key]]) -> None:
        similarity = similarity.copy()
        for row, keys in zip(similarity, without, strict=True):
            row[block.find(keys)] = -np.inf
        count = min(self._count, len(block.rows))
        best = np.argpartition(-similarity, count - 1, axis=1)[:, :count]
        places = np.stack([np.full_like(best, len(self._blocks)), best], axis=2)
        similarity = np.hstack([self._similarity, np.take_along_axis(similarity, best, 1)])
        kept = np.argsort(-similarity, axis=1, kind="stable")[:, : self._count]
        self._similarity = np.take_along_axis(similarity, kept, 1)
        self._places = np.take_along_axis(np.hstack([self._places, places]), kept[..., None], 1)
        self._blocks.append(block)

    def found(self, input: int) -> list[_Neighbor]:
        pairs = zip(self._similarity[input].tolist(), self._places[input].tolist(), strict=True)
        return [_Neighbor(one, self._blocks[i], j) for one, (i, j) in pairs if one > -np.inf]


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
                size = len(part) * len(_labels_in(part))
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
        scores = np.zeros((len(inputs), len(labels)))
        search = _Search(len(inputs), _NEIGHBORS)
        for block in self.blocks:
            similarity = self.kernel(features, block.features)
            columns = np.searchsorted(labels, block.labels)
            scores[:, columns] += block.predict(similarity, without) / len(self.blocks)
            if len(self.blocks) > 1:
                search.add(block, similarity, without)
        if len(self.blocks) > 1:
            local = [self._local_scores(search.found(i), labels) for i in range(len(inputs))]
            scores += _LOCAL_SHARE * (np.array(local) - scores)
        # Among many labels the top score is an outlier, so arcsinh compresses the large ones.
        scale = len(labels) ** -0.5
        return np.asarray(scale * np.arcsinh(scores / scale))

    def nearest(self, row: Row, count: int, without: Collection[Key] = ()) -> list[Row]:
        """The examples that are most like an input, best first."""
        features, search = self.kernel.features([row]), _Search(1, count)
        for block in self.blocks:
            search.add(block, self.kernel(features, block.features), [without])
        return [one.block.rows[one.position] for one in search.found(0)]

    def _local_scores(self, neighbors: Sequence[_Neighbor], labels: Sequence[str]) -> Matrix:
        """From a regression on one input's nearest examples."""
        neighbors = sorted(neighbors, key=lambda one: self.blocks.index(one.block))
        parts = [
            block.features[[one.position for one in group]]
            for block, group in groupby(neighbors, key=lambda one: one.block)
        ]
        features = (sparse.vstack if sparse.issparse(parts[0]) else np.vstack)(parts)
        weights = linalg.cho_solve(
            _factor(self.kernel(features, features), self.penalty),
            np.array([one.similarity for one in neighbors]) + _INTERCEPT,
        )
        answers = [one.block.rows[one.position].label for one in neighbors]
        return np.asarray(weights @ indicators(answers, labels))

    def edited(self, key: Key, row: Row | None) -> Self:
        """A copy with the row of this key replaced, added or, for None, removed."""
        holder = next((block for block in self.blocks if key in block.positions), None)
        if holder is None and row is None:
            return self
        old = holder or min(self.blocks, key=lambda block: len(block.rows), default=None)
        rows = [one for one in (old.rows if old else ()) if one.key != key] + ([row] if row else [])
        new = [_Block(rows, self.kernel, self.penalty)] if rows else []
        return replace(self, blocks=[block for block in self.blocks if block is not old] + new)
