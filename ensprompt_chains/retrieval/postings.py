"""An inverted index over a fixed run of texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.ceilings import Ceilings
from ensprompt_chains.retrieval.formula import Ints
from ensprompt_chains.retrieval.large import is_large, worth_compiling
from ensprompt_chains.retrieval.numbering import Numbering
from ensprompt_chains.retrieval.storage import Arrays
from ensprompt_chains.retrieval.tokens import Tokenizer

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
    ceilings: Ceilings | None
    """Only for a large run."""

    @classmethod
    def of(cls, batches: Iterable[Sequence[str]], size: int, tokenize: Tokenizer) -> Self:
        """Index `size` texts, which come in batches."""
        terms, pairs, lengths = _read(batches, size, tokenize)
        pairs, counts = _count(pairs, lengths.max(initial=0))
        edges, rows = pairs.searchsorted(np.arange(len(terms) + 1) << 32), pairs.astype(np.int32)
        del pairs
        ceilings = Ceilings.of(edges, rows, counts, lengths) if is_large(size) else None
        order = terms.argsort()
        return cls(terms[order], edges[order], edges[order + 1], rows, counts, lengths, ceilings)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        own, extra = dict(arrays), [name for name in Ceilings._fields if name in arrays]
        ceilings = Ceilings(*map(own.pop, extra)) if extra else None
        return cls(**own, ceilings=ceilings)

    def to_arrays(self) -> Arrays:
        own = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return own | (self.ceilings._asdict() if self.ceilings else {})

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


def _read(
    batches: Iterable[Sequence[str]], size: int, tokenize: Tokenizer
) -> tuple[NDArray[np.uint64], Ints, Ints]:
    """The distinct terms, `term number << 32 | row` for every token, and each row's length."""
    numbering = Numbering(tokenize)
    if worth_compiling(size):
        from ensprompt_chains.retrieval.splitting import CompiledNumbering

        numbering = CompiledNumbering(tokenize)
    pairs, lengths, done = bytearray(), np.empty(size, np.int32), 0
    for numbers, sizes in map(numbering.read, batches):
        rows = np.arange(done, done := done + len(sizes))
        lengths[rows] = sizes
        pairs += (numbers.astype(np.int64) << 32 | rows.repeat(sizes)).data
    return numbering.terms(), np.frombuffer(pairs, np.int64), lengths


def _count(pairs: Ints, longest: int) -> tuple[Ints, Ints]:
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
