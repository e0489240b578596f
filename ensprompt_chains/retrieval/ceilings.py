"""Small, rounded-up copies of a large run's saturations.

A search is bound by how much memory it reads, and most of that is the commonest words. Those
take two bits a row here.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.formula import Floats, Ints, saturation

BLOCK = 8192  # Rows whose running sums fit in the fastest cache.
LANES = 8  # Two-bit codes in a 16-bit word.
STEPS, SCALE_STEPS = 255, 510
_COMMON_SHARE = 1 / 48
_SLICE = 1 << 16


class Ceilings(NamedTuple):
    """At the run's own mean length, no saturation is above its ceiling."""

    steps: NDArray[np.uint8]
    """Each posting's ceiling is `steps / STEPS`."""
    common_above: Ints
    """A term in more rows than this is common."""
    common: Ints
    """Where each common term's postings start, sorted."""
    codes: NDArray[np.uint16]
    """By common term and block. Lane `i` of word `j` is row `i * BLOCK / LANES + j` there."""
    scales: NDArray[np.uint8]
    """By block and row. A common term's ceiling in a row is `code * scale / SCALE_STEPS`."""

    @classmethod
    def of(cls, edges: Ints, rows: Ints, counts: Ints, lengths: Ints) -> Self:
        mean_length = float(lengths.mean()) or 1.0
        common_above = np.array(len(lengths) * _COMMON_SHARE, np.int64)
        common = np.flatnonzero(np.diff(edges) > common_above)
        spans = [slice(edges[term], edges[term + 1]) for term in common]
        steps = np.empty(len(rows), np.uint8)
        for start in range(0, len(rows), _SLICE):
            at = slice(start, start + _SLICE)
            steps[at] = _steps(saturation(counts[at], lengths.take(rows[at]), mean_length))

        # Code 2 is a word that comes once, which is then nearly exact; 3 must reach any other.
        scales = np.ones(-(-len(lengths) // BLOCK) * BLOCK, np.uint8)
        scales[: len(lengths)] = _steps(saturation(np.ones_like(lengths), lengths, mean_length))
        for at in spans:
            repeated = at.start + np.flatnonzero(counts[at] > 1)
            needed = _divided_up(steps[repeated], 3)
            scales[rows[repeated]] = np.maximum(scales[rows[repeated]], needed)

        codes = np.empty((len(common), len(scales) // BLOCK, BLOCK // LANES), np.uint16)
        shifts = 2 * np.arange(LANES, dtype=np.uint16)[:, None]
        for words, at in zip(codes, spans, strict=True):
            by_row = np.zeros(len(scales), np.uint16)
            by_row[rows[at]] = _divided_up(steps[at], scales.take(rows[at]))
            words[:] = np.bitwise_or.reduce(by_row.reshape(len(words), LANES, -1) << shifts, axis=1)
        return cls(steps, common_above, edges[common], codes, scales.reshape(-1, BLOCK))


def _steps(saturations: Floats) -> Floats:
    return np.ceil(saturations * STEPS)


def _divided_up(steps: Ints, divisor: Ints | int) -> Floats:
    """Ceilings in the finer steps of a scale, divided and rounded up."""
    return np.ceil(steps.astype(np.float32) * (SCALE_STEPS // STEPS) / divisor)
