"""Compares one tree with many at once.

The distance is that of arXiv 2408.08780, and the coverage measures are those of 2408.04872.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.bm25 import spans
from ensprompt_chains.retrieval.forest import Forest
from ensprompt_chains.retrieval.formula import Floats, Ints
from ensprompt_chains.retrieval.trees import Tree

_TREES = 512  # Compared together; the look-ups of so many stay in cache.
_TERMS = 32  # Of the input, compared together; numpy moves rows of 32 bytes fastest.


class Grove:
    """Some of a forest's trees, laid out so that each comparison is a look-up in one table."""

    def __init__(self, forest: Forest, numbers: Ints) -> None:
        edges, counts = forest.edges.array, forest.counts.array
        self._words, self._starts = forest.words.array, edges[numbers]
        self._sizes = edges[numbers + 1] - self._starts
        terms = forest.terms.array.take(spans(self._starts, self._sizes)).astype(np.intp)
        distinct, self._terms = _distinct(terms, len(counts))
        self._counts = counts.take(distinct, axis=0).T
        if len(numbers) > _TREES:  # A grove this large is kept, so a better layout pays.
            self._counts = self._counts.copy()
        self._depths = np.einsum("ij->j", self._counts)
        self._deepest = int(self._depths.max(initial=0))
        # A block has a column of terms for each tree. Repeats of its last one pad it, and
        # change no minimum.
        self._firsts, by_size = self._sizes.cumsum() - self._sizes, self._sizes.argsort()
        self._blocks = []
        for start in range(0, len(numbers), _TREES):
            trees = by_size[start : start + _TREES]
            firsts, sizes = self._firsts[trees], self._sizes[trees]
            nodes = np.minimum(firsts + np.arange(sizes[-1])[:, None], firsts + sizes - 1)
            self._blocks.append((trees, self._terms.take(nodes)))

    def __len__(self) -> int:
        return len(self._sizes)

    def distances(self, tree: Tree) -> Floats:
        """The mean, over the terms of both trees, of the distance to the other's nearest term."""
        totals: Floats = np.zeros(len(self))
        nearest = np.full(len(self._depths), np.inf)
        for table, repeats in self._tables(tree):
            np.minimum(nearest, table.min(axis=0), out=nearest)
            totals += self._nearest(table) @ repeats
        totals += np.add.reduceat(nearest.take(self._terms), self._firsts)
        totals /= self._sizes + len(tree.words)
        return totals

    def closeness(self, tree: Tree) -> Floats:
        """What each tree adds to the syntax coverage of `tree`, by term: 1 / (1 + distance)."""
        size, tables = len(tree.words), self._tables(tree)
        return np.hstack([repeats / size / (1.0 + self._nearest(t)) for t, repeats in tables])

    def shared_words(self, tree: Tree) -> NDArray[np.bool_]:
        """Which of `tree`'s distinct words each tree has."""
        wanted, words = np.unique(tree.words), self._words[spans(self._starts, self._sizes)]
        places = wanted[:-1].searchsorted(words)
        hit, owners = wanted[places] == words, np.arange(len(self)).repeat(self._sizes)
        shared = np.zeros((len(self), len(wanted)), bool)
        shared[owners[hit], places[hit]] = True
        return shared[:, 1:]  # The first word is the virtual node's.

    def _tables(self, tree: Tree) -> Iterator[tuple[Ints, Floats]]:
        """Manhattan distances from a few of `tree`'s terms to all of ours, and their repeats."""
        labels, ranks, theirs, depths, repeats = tree.steps
        dtype = np.min_scalar_type(int(depths.max()) + self._deepest)
        # Two terms are apart by the steps that only one of them has.
        possible = ((labels < len(self._counts)) & (ranks <= self._deepest)).nonzero()[0]
        ours = (self._counts[labels[possible]] >= ranks[possible][:, None]).astype(np.float32)
        for start in range(0, len(theirs), _TERMS):
            some = slice(start, start + _TERMS)
            shared = (theirs[some].take(possible, axis=1) @ ours).astype(dtype)
            table = depths[some, None].astype(dtype) + self._depths.astype(dtype)
            table -= shared + shared
            yield table, repeats[some]

    def _nearest(self, table: Ints) -> Ints:
        """For each tree, the distance from each of the table's terms to its nearest one."""
        by_term = np.empty((table.shape[1], _TERMS), table.dtype)
        by_term[:, : len(table)] = table.T
        nearest = np.empty((len(self), _TERMS), table.dtype)
        for trees, terms in self._blocks:
            nearest[trees] = by_term.take(terms, axis=0).min(axis=0)
        return nearest[:, : len(table)]


def _distinct(values: Ints, limit: int) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, for values under a limit, without sorting."""
    marks, positions = np.empty(limit, np.int32), np.arange(len(values), dtype=np.int32)
    marks[values] = positions
    distinct = values.compress(marks.take(values) == positions)
    marks[distinct] = positions[: len(distinct)]
    return distinct, marks.take(values).astype(np.intp)
