"""Dynamic pruning: narrows a large segment to the rows that can be in the top k.

The loops add up bounds, never scores, so they decide how fast a search is and not what it returns.
"""

import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

from ensprompt_chains.jit import compiled, prefetch
from ensprompt_chains.retrieval.arrays import Floats, Ints
from ensprompt_chains.retrieval.bm25.scoring import (
    BLOCK,
    GRID,
    LANES,
    SCALE_STEPS,
    STEPS,
    ScoreBounds,
)

_STRIDE = 256  # Rows that vector instructions pass over together.
_WORDS = BLOCK // LANES
_LINE = 32  # Words in a cache line.
_BURST = 4 * _LINE  # Words prefetched at once; more would stall the arithmetic.
_MAX_UNITS = 0xFFFF // 3  # Weights that add up to this cannot overflow 16 bits.
_TIGHTNESS = 0.955  # How close to its bound the k-th best score nearly always is.
_MIN_SCORE = 1e-30

# Plain tuples, as numba takes them much faster than named ones.
_Common = tuple[Ints, Ints, Ints, Ints, np.float32]  # codes, scales, terms, units, unit size
_Rare = tuple[Ints, Ints, Ints, Ints, Floats]  # rows, steps, cursors, stops, step weights


def top_k_candidates(
    bounds: ScoreBounds,
    rows: Ints,
    query: tuple[Ints, Ints, Floats],
    k: int,
    score: Callable[[Ints], Floats],
) -> tuple[Ints, Floats]:
    """Rows in order that include the best `k`, and their scores.

    `query` has the start and the size of each term's postings, and the term's weight.
    """
    starts, sizes, weights = query
    weights = weights * (1 + (len(weights) + 8) * 2.0**-22)  # More than float32 can round away.
    coded = (sizes > bounds.common_above).nonzero()[0][: _MAX_UNITS // 2]
    unit = weights[coded].sum() / (_MAX_UNITS - len(coded)) or 1.0
    terms = bounds.common.searchsorted(starts[coded])
    units = np.ceil(weights[coded] / unit).astype(np.uint16)
    common = bounds.codes, bounds.scales, terms, units, np.float32(unit / SCALE_STEPS)
    stops, step_weights = starts + sizes, (weights / STEPS).astype(np.float32)
    stops[coded] = 0

    def scan(threshold: float, tightness: float) -> tuple[Ints, float]:
        rare = rows, bounds.steps, starts.copy(), stops, step_weights
        return _scan(common, rare, k, threshold, tightness)

    found, threshold = scan(_MIN_SCORE, _TIGHTNESS)
    if len(found) < k:  # Rows that score nothing fill the list, earliest first.
        found = np.union1d(found, np.arange(k))
    scores = score(found)
    to_beat = max(np.partition(scores, -k)[-k] - len(weights) * GRID, _MIN_SCORE)
    if to_beat < threshold:  # A row that was passed over could still be among the best.
        found = np.union1d(found, scan(to_beat, 0.0)[0])
        scores = score(found)
    return found, scores


@compiled(nogil=True)
def _scan(
    common: _Common, rare: _Rare, k: int, threshold: float, tightness: float
) -> tuple[Ints, float]:
    """The rows whose bound reaches the threshold, which rises to a share of the k-th highest."""
    highest, found = [0.0] * k, [(0, 0.0)]  # The first entry only tells numba the type.
    sums, scratch = _aligned_block(np.float32), _aligned_block(np.uint16)
    for block in range(len(common[1])):
        _sum_common_terms(sums, scratch, common, block)
        _add_rare_terms(sums, rare, block)
        for offset in range(0, BLOCK, _STRIDE):
            if not _any_reaches(sums[offset : offset + _STRIDE], np.float32(threshold)):
                continue
            for at in range(offset, offset + _STRIDE):
                if sums[at] >= threshold:
                    bound = np.float64(sums[at])
                    found.append((block * BLOCK + at, bound))
                    heapq.heappushpop(highest, bound)
                    threshold = max(threshold, highest[0] * tightness)
    return np.array([row for row, bound in found if bound >= threshold], np.int64), threshold


@compiled(inline="always")
def _aligned_block(dtype: Any) -> Any:
    """Memory for a block that starts on a cache line, so that no vector straddles two."""
    buffer = np.empty(BLOCK + _LINE, dtype)
    skip = -np.int64(buffer.ctypes.data) % 64 // buffer.itemsize
    return buffer[skip : skip + BLOCK]


@compiled(fastmath=True)
def _sum_common_terms(sums: Floats, coded: Ints, common: _Common, block: int) -> None:
    codes, scales, terms, units, unit = common
    for i in range(BLOCK):
        coded[i] = 0
    for n, term in enumerate(terms):
        words, weight = codes[term, block], units[n]
        for start in range(0, _WORDS, _BURST):
            for line in range(0, _BURST, _LINE):
                prefetch(words, _WORDS + start + line)  # The same words of the next block.
            for j in range(_BURST):
                word = words[start + j]
                for lane in range(LANES):
                    coded[lane * _WORDS + start + j] += np.uint16((word >> 2 * lane) & 3) * weight
    for i in range(BLOCK):
        sums[i] = np.float32(np.int32(coded[i] * scales[block, i])) * unit


@compiled(fastmath=True)
def _add_rare_terms(sums: Floats, rare: _Rare, block: int) -> None:
    rows, steps, cursors, stops, weights = rare
    for term, weight in enumerate(weights):
        # Unsigned, so that numba does not test each index for a negative value.
        at, stop = np.uint64(cursors[term]), np.uint64(stops[term])
        while at < stop and rows[at] < (block + 1) * BLOCK:
            sums[rows[at] & (BLOCK - 1)] += weight * steps[at]
            at += np.uint64(1)
        cursors[term] = at


@compiled(fastmath=True)
def _any_reaches(sums: Floats, threshold: np.float32) -> bool:
    reached = np.int32(0)
    for i in range(len(sums)):
        reached = np.int32(reached | (sums[i] >= threshold))
    return bool(reached)


@compiled(nogil=True)
def postings_in(wanted: Ints, rows: Ints, starts: Ints, sizes: Ints) -> tuple[Ints, Ints, Ints]:
    """Some terms' postings in the wanted rows: where, in which row, and how many for each term."""
    capacity = 0
    for size in sizes:
        capacity += min(size, len(wanted))
    at, slots = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    hits, count = np.zeros(len(sizes), np.int64), 0
    for term, width in enumerate(sizes):
        low = np.full(len(wanted) if width else 0, starts[term])
        # All the binary searches advance together, so that their cache misses overlap.
        while width > 1:
            half = width // 2
            for slot in range(len(low)):
                low[slot] += half * (rows[np.uint64(low[slot] + half)] <= wanted[slot])
            width -= half
        for slot in range(len(low)):
            if rows[low[slot]] == wanted[slot]:
                at[count], slots[count] = low[slot], slot
                hits[term] += 1
                count += 1
    return at[:count], slots[:count], hits
