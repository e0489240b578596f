"""Exact BM25 search over an append-only list of texts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ensprompt_chains.retrieval.arrays import Floats, Ints, join_ranges, top_k
from ensprompt_chains.retrieval.bm25.accelerated import should_accelerate
from ensprompt_chains.retrieval.bm25.postings import Postings
from ensprompt_chains.retrieval.bm25.scoring import idf, round_to_grid, saturation
from ensprompt_chains.retrieval.bm25.tokenizer import Tokenizer, hash_text

# Merging tokenizes again, so this bounds the time that a query can lose to it.
_MERGE_LIMIT = 2048
_MERGE_RATIO = 8


@dataclass(frozen=True)
class BM25Index:
    """Segments of postings, scored as if they were one. Immutable, so any thread can search it."""

    tokenize: Tokenizer
    segments: tuple[Postings, ...]

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    def grown_to(self, size: int, texts: Callable[[range], Iterable[Sequence[str]]]) -> Self:
        """The index of the first `size` texts. Small segments at the end merge with new rows."""
        segments, start = list(self.segments), len(self)
        while segments and len(segments[-1]) <= min(
            (size - start) * _MERGE_RATIO, _MERGE_LIMIT - (size - start)
        ):
            start -= len(segments.pop())
        segments.append(Postings.of(texts(range(start, size)), size - start, self.tokenize))
        return replace(self, segments=tuple(segments))

    def scores(self, query: str) -> Floats:
        """Every row's score."""
        return np.concatenate([match.scores() for match in self._matches(query)])

    def search(self, queries: Sequence[str], k: int) -> list[list[int]]:
        """Each query's best `k` rows, best first. Ties go to the earlier row."""
        # Matched first, as the search of a large segment evicts the interpreter from the CPU cache.
        return [_best(matches, k) for matches in list(map(self._matches, queries))]

    def _matches(self, query: str) -> list["_Match"]:
        repeats = Counter(self.tokenize(query))
        terms = np.fromiter(map(hash_text, repeats), np.uint64)
        found = [(segment, *segment.find(terms)) for segment in self.segments]
        weights = idf(np.add.reduce([sizes for _, _, sizes in found]), len(self))
        weights *= np.fromiter(repeats.values(), np.float64)
        mean_length = sum(segment.total_length for segment in self.segments) / len(self) or 1.0
        return [_Match(*postings, weights, mean_length) for postings in found]


class _Match(NamedTuple):
    """A query's postings in one segment, and what the whole index adds to their scores."""

    segment: Postings
    starts: Ints
    sizes: Ints
    weights: Floats
    mean_length: float

    def scores(self) -> Floats:
        at = join_ranges(self.starts, self.sizes)
        rows = self.segment.rows[at].astype(np.intp)
        return self._sum_scores(at, rows, self.sizes, self.segment.lengths)

    def candidates(self, k: int) -> tuple[Ints, Floats]:
        """Rows in order that include the best `k`, and their scores."""
        segment, starts, sizes, weights, mean_length = self
        if not (segment.bounds and segment.total_length and should_accelerate(len(segment))):
            return np.arange(len(segment)), self.scores()
        from ensprompt_chains.retrieval.bm25.accelerated.top_k import postings_in, top_k_candidates

        def score(rows: Ints) -> Floats:
            postings = postings_in(rows, segment.rows, starts, sizes)
            return self._sum_scores(*postings, segment.lengths[rows])

        # Added rows can raise the mean length, and with it every saturation, past the bounds.
        growth = max(mean_length * len(segment) / segment.total_length, 1.0)
        query = starts, sizes, weights * growth
        return top_k_candidates(segment.bounds, segment.rows, query, k, score)

    def _sum_scores(self, at: Ints, places: Ints, sizes: Ints, lengths: Ints) -> Floats:
        """Scores from the postings `at`, which fall at `places` among rows of these lengths."""
        saturations = saturation(self.segment.counts[at], lengths[places], self.mean_length)
        addends = round_to_grid(self.weights.repeat(sizes) * saturations)
        return np.bincount(places, addends, len(lengths)).astype(np.float64, copy=False)


def _best(matches: list[_Match], k: int) -> list[int]:
    rows, scores, first_row = [], [], 0
    for match in matches:
        some_rows, their_scores = match.candidates(min(k, len(match.segment)))
        rows.append(some_rows + first_row)
        scores.append(their_scores)
        first_row += len(match.segment)
    best: list[int] = np.concatenate(rows)[top_k(np.concatenate(scores), k)].tolist()
    return best
