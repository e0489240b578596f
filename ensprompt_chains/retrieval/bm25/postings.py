"""An inverted index over one segment: consecutive texts that never change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.arrays import Arrays, Ints
from ensprompt_chains.retrieval.bm25.accelerated import is_large, should_accelerate
from ensprompt_chains.retrieval.bm25.scoring import ScoreBounds
from ensprompt_chains.retrieval.bm25.tokenizer import Tokenizer, Vocabulary

_SLICE = 1 << 16


@dataclass(frozen=True, eq=False)
class Postings:
    """For each term, the rows that hold it, in order, and how often."""

    terms: NDArray[np.uint64]
    """Sorted. The postings of `terms[i]` are at `starts[i]:stops[i]` in the next two."""
    starts: Ints
    stops: Ints
    rows: Ints
    counts: Ints
    lengths: Ints
    bounds: ScoreBounds | None
    """Only for a large segment."""

    @classmethod
    def of(cls, batches: Iterable[Sequence[str]], size: int, tokenize: Tokenizer) -> Self:
        """Index `size` texts, which come in batches."""
        terms, pairs, lengths = _encode(batches, size, tokenize)
        pairs, counts = _count_pairs(pairs, lengths.max(initial=0))
        edges, rows = pairs.searchsorted(np.arange(len(terms) + 1) << 32), pairs.astype(np.int32)
        del pairs
        bounds = ScoreBounds.of(edges, rows, counts, lengths) if is_large(size) else None
        order = terms.argsort()
        return cls(terms[order], edges[order], edges[order + 1], rows, counts, lengths, bounds)

    @classmethod
    def joined(cls, segments: Sequence["Postings"]) -> Self:
        """One small segment with the rows of these, end to end."""
        first_rows = accumulate(map(len, segments[:-1]), initial=0)
        terms = np.concatenate([one._term_of_each_posting() for one in segments])
        rows = np.concatenate(list(map(np.add, (one.rows for one in segments), first_rows)))
        counts = np.concatenate([one.counts for one in segments])
        lengths = np.concatenate([one.lengths for one in segments])
        order = terms.argsort(kind="stable")
        terms = terms[order]
        starts = np.flatnonzero(np.append(True, terms[1:] != terms[:-1])[: len(terms)])
        stops = np.append(starts, len(terms))[1:]
        return cls(terms[starts], starts, stops, rows[order], counts[order], lengths, None)

    def _term_of_each_posting(self) -> NDArray[np.uint64]:
        order = self.starts.argsort(kind="stable")
        return self.terms[order].repeat((self.stops - self.starts)[order])

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        own, extra = dict(arrays), [name for name in ScoreBounds._fields if name in arrays]
        bounds = ScoreBounds(*map(own.pop, extra)) if extra else None
        return cls(**own, bounds=bounds)

    def to_arrays(self) -> Arrays:
        own = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return own | (self.bounds._asdict() if self.bounds else {})

    @cached_property
    def total_length(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))

    def __len__(self) -> int:
        return len(self.lengths)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def find(self, terms: NDArray[np.uint64]) -> tuple[Ints, Ints]:
        """Where each term's postings start, and how many there are."""
        if not len(self.terms):
            return np.zeros(len(terms), np.int64), np.zeros(len(terms), np.int64)
        at = self.terms[:-1].searchsorted(terms)
        starts = self.starts[at]
        return starts, (self.stops[at] - starts) * (self.terms[at] == terms)

    def rows_with(self, terms: NDArray[np.uint64], length: int) -> Ints:
        """The rows of this length that hold all these terms."""
        if not len(terms):
            return np.flatnonzero(self.lengths == length)
        spans = sorted(zip(*self.find(terms), strict=True), key=lambda span: span[1])
        rarest, *others = (self.rows[start : start + size] for start, size in spans)
        rows: Ints = rarest[self.lengths[rarest] == length]
        for other in others:
            rows = rows[other[other[:-1].searchsorted(rows)] == rows]
        return rows


def _encode(
    batches: Iterable[Sequence[str]], size: int, tokenize: Tokenizer
) -> tuple[NDArray[np.uint64], Ints, Ints]:
    """The distinct terms, `term id << 32 | row` for every token, and each row's length."""
    vocabulary = Vocabulary(tokenize)
    if should_accelerate(size):
        from ensprompt_chains.retrieval.bm25.accelerated.vocabulary import CompiledVocabulary

        vocabulary = CompiledVocabulary(tokenize)
    pairs, lengths, done = bytearray(), np.empty(size, np.int32), 0
    for term_ids, sizes in map(vocabulary.encode, batches):
        rows = np.arange(done, done := done + len(sizes))
        lengths[rows] = sizes
        pairs += (term_ids.astype(np.int64) << 32 | rows.repeat(sizes)).data
    return vocabulary.terms(), np.frombuffer(pairs, np.int64), lengths


def _count_pairs(pairs: Ints, longest: int) -> tuple[Ints, Ints]:
    """The distinct pairs, sorted, and how often each came. Works in place, to save memory."""
    pairs.sort()
    counts = np.empty(len(pairs), np.min_scalar_type(longest))
    start = kept = 0
    while start < len(pairs):
        stop = start + pairs[start:].searchsorted(pairs[start:][:_SLICE][-1], "right")
        part = pairs[start:stop]
        firsts = np.append(True, part[1:] != part[:-1]).nonzero()[0]
        at = slice(kept, kept := kept + len(firsts))
        pairs[at], counts[at] = part[firsts], np.diff(firsts, append=len(part))
        start = stop
    return pairs[:kept], counts[:kept]
