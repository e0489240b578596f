"""Tree distance (arXiv 2408.08780) and coverage (SCOI, 2408.04872), for many trees at once."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.arrays import Floats, Ints, join_ranges
from ensprompt_chains.retrieval.syntax.cache import ParseCache
from ensprompt_chains.retrieval.syntax.parser import Tree

_BLOCK_TREES = 512  # Compared together; the look-ups of so many stay in cache.
_BLOCK_TERMS = 32  # Of the input, compared together; numpy moves rows of 32 bytes fastest.
_TOLERANCE = 1e-9  # Sums that differ by less are equal but for the order of addition.


class TreeBatch:
    """Some of the cached trees, laid out so that each comparison is a look-up in one table."""

    def __init__(self, cache: ParseCache, tree_ids: Ints) -> None:
        edges, counts = cache.edges.array, cache.counts.array
        self._words, self._starts = cache.words.array, edges[tree_ids]
        self._sizes = edges[tree_ids + 1] - self._starts
        terms = cache.terms.array.take(join_ranges(self._starts, self._sizes)).astype(np.intp)
        distinct, self._terms = _distinct(terms, len(counts))
        self._counts = counts.take(distinct, axis=0).T
        if len(tree_ids) > _BLOCK_TREES:  # A batch this large is kept, so a better layout pays.
            self._counts = self._counts.copy()
        self._depths = np.einsum("ij->j", self._counts)
        self._deepest = int(self._depths.max(initial=0))
        # A block has a column of terms for each tree. Repeats of its last one pad it, and
        # change no minimum.
        self._firsts, by_size = self._sizes.cumsum() - self._sizes, self._sizes.argsort()
        self._blocks = []
        for start in range(0, len(tree_ids), _BLOCK_TREES):
            trees = by_size[start : start + _BLOCK_TREES]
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
        wanted, words = np.unique(tree.words), self._words[join_ranges(self._starts, self._sizes)]
        places = wanted[:-1].searchsorted(words)
        hit, owners = wanted[places] == words, np.arange(len(self)).repeat(self._sizes)
        shared = np.zeros((len(self), len(wanted)), bool)
        shared[owners[hit], places[hit]] = True
        return shared[:, 1:]  # The first word is the virtual node's.

    def _tables(self, tree: Tree) -> Iterator[tuple[Ints, Floats]]:
        """Manhattan distances from a few of `tree`'s terms to all of ours, and their repeats."""
        labels, ranks, theirs, depths, repeats = tree.unary_terms
        dtype = np.min_scalar_type(int(depths.max()) + self._deepest)
        # Two terms are apart by the bits that only one of them has.
        possible = ((labels < len(self._counts)) & (ranks <= self._deepest)).nonzero()[0]
        ours = (self._counts[labels[possible]] >= ranks[possible][:, None]).astype(np.float32)
        for start in range(0, len(theirs), _BLOCK_TERMS):
            some = slice(start, start + _BLOCK_TERMS)
            shared = (theirs[some].take(possible, axis=1) @ ours).astype(dtype)
            table = depths[some, None].astype(dtype) + self._depths.astype(dtype)
            table -= shared + shared
            yield table, repeats[some]

    def _nearest(self, table: Ints) -> Ints:
        """For each tree, the distance from each of the table's terms to its nearest one."""
        by_term = np.empty((table.shape[1], _BLOCK_TERMS), table.dtype)
        by_term[:, : len(table)] = table.T
        nearest = np.empty((len(self), _BLOCK_TERMS), table.dtype)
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


def greedy_cover(
    measures: Sequence[Floats], k: int, labels: Ints | None = None, shown: Sequence[int] = ()
) -> list[int]:
    """`k` candidates that cover the input best, by each measure in turn.

    A measure has a row for each candidate and a column for each part of the input. A set of
    candidates scores the sum of each column's maximum. With the candidates' `labels`, each pick has
    one of those that are rarest so far, counting the `shown` ones.
    """
    picked: list[int] = []
    working: list[int] = []
    best_scores = [-np.inf] * len(measures)
    while len(picked) < min(k, len(measures[0])):
        turn = len(picked) % len(measures)
        covered = measures[turn][working].max(axis=0, initial=0)
        scores = np.maximum(measures[turn], covered).sum(axis=1)
        scores[picked] = -np.inf
        if labels is not None:
            uses = (labels[:, None] == np.append(labels[picked], shown)).sum(axis=1)
            scores[uses > np.delete(uses, picked).min()] = -np.inf
        best = int(np.argmax(scores >= scores.max() - _TOLERANCE))
        if scores[best] > best_scores[turn] + _TOLERANCE:
            picked.append(best)
            working.append(best)
            best_scores[turn] = scores[best]
        else:
            working, best_scores[turn] = [], -np.inf
    return picked
