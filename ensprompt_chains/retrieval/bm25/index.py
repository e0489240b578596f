"""Exact BM25 search over the texts of a pool."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from ensprompt_chains.retrieval.arrays import Floats, Ints, join_ranges, top_k
from ensprompt_chains.retrieval.bm25.accelerated import should_accelerate
from ensprompt_chains.retrieval.bm25.postings import Postings
from ensprompt_chains.retrieval.bm25.scoring import idf, round_to_grid, saturation
from ensprompt_chains.retrieval.bm25.tokenizer import Tokenizer, hash_text
from ensprompt_chains.retrieval.order import Order

Segments = tuple[Postings, ...]
Texts = Callable[[Sequence[int]], Iterable[Sequence[str]]]
"""Gives the texts of some ids, in batches."""

# Bounds the time that a query can lose to a merge.
_MERGE_LIMIT = 8192
_MERGE_RATIO = 8
# Pruning pays only if it leaves out most rows.
_PRUNING_RATIO = 4


@dataclass(frozen=True)
class BM25Index:
    """Segments of postings, scored as if they were one. Immutable, so any thread can search it."""

    tokenize: Tokenizer
    order: Order
    segments: Segments
    """Every row that was ever stored, by id."""
    retired: Segments = ()
    """The retired rows once more, so that their counts can be taken off."""

    @classmethod
    def of(cls, postings: Postings, tokenize: Tokenizer) -> Self:
        return cls(tokenize, Order.of(len(postings)), (postings,))

    @cached_property
    def mean_length(self) -> float:
        """In tokens; zero if there are none."""
        added, gone = (sum(s.total_length for s in part) for part in (self.segments, self.retired))
        return (added - gone) / len(self.order)

    def updated(self, order: Order, texts: Texts) -> Self:
        """The index of a later state of the pool."""
        segments = self._grown(self.segments, order.stored, texts)
        retired = self._grown(
            self.retired, len(order.retired), lambda at: texts(order.retired[at].tolist())
        )
        return replace(self, order=order, segments=segments, retired=retired)

    def scores(self, query: str) -> Floats:
        """Every row's score, in the pool's order."""
        scores = np.concatenate([match.scores() for match in self._matches(query)])
        return scores[self.order.ids] if self.retired else scores

    def search(self, queries: Sequence[str], k: int) -> list[list[int]]:
        """The ids of each query's best `k` rows, best first. Ties go to the earlier row."""
        # Matched first, as the search of a large segment evicts the interpreter from the CPU cache.
        matched = list(map(self._matches, queries))
        return [self._best(matches, k) for matches in matched]

    def ids_like(self, text: str) -> list[int]:
        """The ids, retired or not, of the rows that have this text's terms and its length."""
        words = self.tokenize(text)
        terms = np.fromiter(map(hash_text, set(words)), np.uint64)
        found = (segment.rows_with(terms, len(words)) for segment in self.segments)
        ids: list[int] = np.concatenate(list(map(np.add, found, self._first_ids))).tolist()
        return ids

    @cached_property
    def _first_ids(self) -> list[int]:
        return list(accumulate(map(len, self.segments[:-1]), initial=0))

    def _grown(self, old: Segments, size: int, texts: Texts) -> Segments:
        """Segments of the first `size` texts. Small ones at the end merge with the new rows."""
        if (start := sum(map(len, old))) == size:
            return old
        segments, count = list(old), size - start
        tail = [Postings.of(texts(range(start, size)), count, self.tokenize)]
        while segments and len(segments[-1]) <= min(count * _MERGE_RATIO, _MERGE_LIMIT - count):
            tail.insert(0, segments.pop())
            count += len(tail[0])
        return *segments, Postings.joined(tail) if tail[1:] else tail[0]

    def _matches(self, query: str) -> list["_Match"]:
        repeats = Counter(self.tokenize(query))
        terms = np.fromiter(map(hash_text, repeats), np.uint64)
        found = [(segment, *segment.find(terms)) for segment in self.segments]
        rows_with_term = np.add.reduce([sizes for _, _, sizes in found])
        for segment in self.retired:
            rows_with_term -= segment.find(terms)[1]
        weights = idf(rows_with_term, len(self.order))
        weights *= np.fromiter(repeats.values(), np.float64)
        return [_Match(*postings, weights, self.mean_length or 1.0) for postings in found]

    def _best(self, matches: list["_Match"], k: int) -> list[int]:
        found = [self._candidates(*pair, k) for pair in zip(matches, self._first_ids, strict=True)]
        ids, scores = map(np.concatenate, zip(*found, strict=True))
        best = (
            np.lexsort((self.order.slots(ids), -scores))[:k] if self.retired else top_k(scores, k)
        )
        return ids[best].tolist()  # type: ignore[no-any-return]

    def _candidates(self, match: "_Match", first_id: int, k: int) -> tuple[Ints, Floats]:
        """Ids that include a segment's best `k`, and their scores. None is retired."""
        size = len(match.segment)
        if not self.retired:
            rows, scores = match.candidates(min(k, size))
            return rows + first_id, scores
        if self.order.has_replacements(first_id, first_id + size):
            # Ties do not go by id here, so all that tie with the k-th stay.
            scores = match.scores()
            scores[self.order.slots(np.arange(size) + first_id) < 0] = -1
            rows = np.flatnonzero(scores >= max(scores[top_k(scores, k)[-1]], 0))
            return rows + first_id, scores[rows]
        depth = 2 * k
        while True:
            rows, scores = match.candidates(min(depth, size))
            best = top_k(scores, depth)
            best = best[self.order.slots(rows[best] + first_id) >= 0]
            if len(best) >= k or depth >= size:
                return rows[best] + first_id, scores[best]
            depth *= 4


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
        can_prune = segment.total_length and k * _PRUNING_RATIO <= len(segment)
        if not (segment.bounds and can_prune and should_accelerate(len(segment))):
            return np.arange(len(segment)), self.scores()
        from ensprompt_chains.retrieval.bm25.accelerated.top_k import postings_in, top_k_candidates

        def score(rows: Ints) -> Floats:
            postings = postings_in(rows, segment.rows, starts, sizes)
            return self._sum_scores(*postings, segment.lengths[rows])

        # Edits can raise the mean length, and with it every saturation, past the bounds.
        growth = max(mean_length * len(segment) / segment.total_length, 1.0)
        query = starts, sizes, weights * growth
        return top_k_candidates(segment.bounds, segment.rows, query, k, score)

    def _sum_scores(self, at: Ints, places: Ints, sizes: Ints, lengths: Ints) -> Floats:
        """Scores from the postings `at`, which fall at `places` among rows of these lengths."""
        saturations = saturation(self.segment.counts[at], lengths[places], self.mean_length)
        addends = round_to_grid(self.weights.repeat(sizes) * saturations)
        return np.bincount(places, addends, len(lengths)).astype(np.float64, copy=False)
