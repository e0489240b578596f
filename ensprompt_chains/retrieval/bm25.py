"""Exact BM25 search over texts that only ever grow in number."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ensprompt_chains.retrieval.formula import Floats, Ints, on_grid, rarity, saturation
from ensprompt_chains.retrieval.large import worth_compiling
from ensprompt_chains.retrieval.postings import Postings
from ensprompt_chains.retrieval.tokens import Tokenizer, term_of

# Merging tokenizes again, so this bounds the time that a query can lose to it.
_MERGE_LIMIT = 2048
_MERGE_RATIO = 8


@dataclass(frozen=True)
class BM25Index:
    """Runs of postings, scored as if they were one. Immutable, so any thread can search it."""

    tokenize: Tokenizer
    runs: tuple[Postings, ...]

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def grown_to(self, size: int, texts: Callable[[range], Iterable[Sequence[str]]]) -> Self:
        """The index of the first `size` texts. Small runs at the end merge with the new rows."""
        runs, start = list(self.runs), len(self)
        while runs and len(runs[-1]) <= min(
            (size - start) * _MERGE_RATIO, _MERGE_LIMIT - (size - start)
        ):
            start -= len(runs.pop())
        runs.append(Postings.of(texts(range(start, size)), size - start, self.tokenize))
        return replace(self, runs=tuple(runs))

    def scores(self, query: str) -> Floats:
        """Every row's score."""
        return np.concatenate([match.scores() for match in self._matches(query)])

    def search(self, queries: Sequence[str], k: int) -> list[list[int]]:
        """Each query's best `k` rows, best first. Ties go to the earlier row."""
        # Matched first, as the search of a large run flushes the interpreter from the cache.
        return [_best(matches, k) for matches in list(map(self._matches, queries))]

    def _matches(self, query: str) -> list["_Match"]:
        repeats = Counter(self.tokenize(query))
        terms = np.fromiter(map(term_of, repeats), np.uint64)
        found = [(run, *run.find(terms)) for run in self.runs]
        weights = rarity(np.add.reduce([sizes for _, _, sizes in found]), len(self))
        weights *= np.fromiter(repeats.values(), np.float64)
        mean_length = sum(run.total_length for run in self.runs) / len(self) or 1.0
        return [_Match(*postings, weights, mean_length) for postings in found]


class _Match(NamedTuple):
    """A query's postings in one run, and what the whole index adds to their scores."""

    run: Postings
    starts: Ints
    sizes: Ints
    weights: Floats
    mean_length: float

    def scores(self) -> Floats:
        at = spans(self.starts, self.sizes)
        return self._add_up(at, self.run.rows[at].astype(np.intp), self.sizes, self.run.lengths)

    def contenders(self, k: int) -> tuple[Ints, Floats]:
        """Rows in order that include the best `k`, and their scores."""
        run, starts, sizes, weights, mean_length = self
        if run.ceilings is None or not run.total_length or not worth_compiling(len(run)):
            return np.arange(len(run)), self.scores()
        from ensprompt_chains.retrieval.shortlist import postings_in, shortlist

        def score(rows: Ints) -> Floats:
            return self._add_up(*postings_in(rows, run.rows, starts, sizes), run.lengths[rows])

        # Added rows can raise the mean length, and with it every saturation, past the ceilings.
        growth = max(mean_length * len(run) / run.total_length, 1.0)
        return shortlist(run.ceilings, run.rows, (starts, sizes, weights * growth), k, score)

    def _add_up(self, at: Ints, places: Ints, sizes: Ints, lengths: Ints) -> Floats:
        """Scores from the postings `at`, which fall at `places` among rows of these lengths."""
        saturations = saturation(self.run.counts[at], lengths[places], self.mean_length)
        addends = on_grid(self.weights.repeat(sizes) * saturations)
        return np.bincount(places, addends, len(lengths)).astype(np.float64, copy=False)


def _best(matches: list[_Match], k: int) -> list[int]:
    rows, scores, first_row = [], [], 0
    for match in matches:
        some_rows, their_scores = match.contenders(min(k, len(match.run)))
        rows.append(some_rows + first_row)
        scores.append(their_scores)
        first_row += len(match.run)
    best: list[int] = np.concatenate(rows)[best_first(np.concatenate(scores), k)].tolist()
    return best


def best_first(scores: Floats, k: int) -> Ints:
    """The positions of the `k` highest scores; the earlier of two equal ones comes first."""
    costs = -scores
    if len(costs) <= max(k, 256):
        return costs.argsort(kind="stable")[:k]
    last = np.partition(costs, k - 1)[k - 1]
    best: Ints = np.concatenate([(costs < last).nonzero()[0], (costs == last).nonzero()[0][:k]])
    return best.take(costs[best].argsort(kind="stable")[:k])


def spans(starts: Ints, sizes: Ints) -> Ints:
    """`range(start, start + size)` for each pair, end to end."""
    positions: Ints = (starts + sizes - sizes.cumsum()).repeat(sizes)
    positions += np.arange(len(positions))
    return positions
