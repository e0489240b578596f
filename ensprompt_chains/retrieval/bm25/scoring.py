"""BM25 as Lucene defines it, and upper bounds on it. A term adds `idf * saturation` to a score."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.arrays import Floats, Ints

K1, B = 1.2, 0.75
GRID = 2.0**-36
BLOCK = 8192  # Rows whose running sums fit in the fastest cache.
LANES = 8  # Two-bit codes in a 16-bit word.
STEPS, SCALE_STEPS = 255, 510
_COMMON_SHARE = 1 / 48
_SLICE = 1 << 16


def idf(rows_with_term: Ints, rows: int) -> Floats:
    return np.log1p((rows - rows_with_term + 0.5) / (rows_with_term + 0.5))


def saturation(counts: Ints, lengths: Ints, mean_length: float) -> Floats:
    """Term frequency damped to 0..1. A mean length r times as large raises it at most r times."""
    return counts / (counts + (K1 * (1 - B) + K1 * B / mean_length * lengths))


def round_to_grid(addends: Floats) -> Floats:
    """Rounded so that sums are exact. Otherwise the order of a query's words could break a tie."""
    steps: Floats = np.rint(addends / GRID)
    return steps * GRID


class ScoreBounds(NamedTuple):
    """Quantized upper bounds on a large segment's saturations, at its own mean length.

    A search is limited by how much memory it reads, and most of that is the commonest words.
    Those take two bits a row here. The fields' names are part of the saved format.
    """

    steps: NDArray[np.uint8]
    """Each posting's bound is `steps / STEPS`."""
    common_above: Ints
    """A term in more rows than this is common."""
    common: Ints
    """Where each common term's postings start, sorted."""
    codes: NDArray[np.uint16]
    """By common term and block. Lane `i` of word `j` is row `i * BLOCK / LANES + j` there."""
    scales: NDArray[np.uint8]
    """By block and row. A common term's bound in a row is `code * scale / SCALE_STEPS`."""

    @classmethod
    def of(cls, edges: Ints, rows: Ints, counts: Ints, lengths: Ints) -> Self:
        mean_length = float(lengths.mean()) or 1.0
        common_above = np.array(len(lengths) * _COMMON_SHARE, np.int64)
        common = np.flatnonzero(np.diff(edges) > common_above)
        postings = [slice(edges[term], edges[term + 1]) for term in common]
        steps = np.empty(len(rows), np.uint8)
        for start in range(0, len(rows), _SLICE):
            at = slice(start, start + _SLICE)
            steps[at] = _steps(saturation(counts[at], lengths.take(rows[at]), mean_length))

        # Code 2 is a word that comes once, which is then nearly exact; 3 must reach any other.
        scales = np.ones(-(-len(lengths) // BLOCK) * BLOCK, np.uint8)
        scales[: len(lengths)] = _steps(saturation(np.ones_like(lengths), lengths, mean_length))
        for at in postings:
            repeated = at.start + np.flatnonzero(counts[at] > 1)
            needed = _divided_up(steps[repeated], 3)
            scales[rows[repeated]] = np.maximum(scales[rows[repeated]], needed)

        codes = np.empty((len(common), len(scales) // BLOCK, BLOCK // LANES), np.uint16)
        shifts = 2 * np.arange(LANES, dtype=np.uint16)[:, None]
        for words, at in zip(codes, postings, strict=True):
            by_row = np.zeros(len(scales), np.uint16)
            by_row[rows[at]] = _divided_up(steps[at], scales.take(rows[at]))
            words[:] = np.bitwise_or.reduce(by_row.reshape(len(words), LANES, -1) << shifts, axis=1)
        return cls(steps, common_above, edges[common], codes, scales.reshape(-1, BLOCK))


def _steps(saturations: Floats) -> Floats:
    return np.ceil(saturations * STEPS)


def _divided_up(steps: Ints, divisor: Ints | int) -> Floats:
    """Bounds in the finer steps of a scale, divided and rounded up."""
    return np.ceil(steps.astype(np.float32) * (SCALE_STEPS // STEPS) / divisor)
