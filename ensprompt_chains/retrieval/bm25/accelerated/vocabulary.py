"""`Vocabulary` for large pools: compiled loops split the texts and look the chunks up."""

from array import array
from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.jit import compiled, prefetch
from ensprompt_chains.retrieval.arrays import Ints
from ensprompt_chains.retrieval.bm25.tokenizer import Tokenizer, Vocabulary

_SPACE, _END_OF_TEXT = 0x20, 0xFF  # The second is never part of UTF-8.
_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_MIN_SLOTS = 1 << 22
_PREFETCH_DISTANCE = 24


class CompiledVocabulary(Vocabulary):
    def __init__(self, tokenize: Tokenizer) -> None:
        super().__init__(tokenize)
        self._reset_chunks(_MIN_SLOTS)

    def encode(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        data = b"\xff".join([text.encode("utf-8", "surrogatepass") for text in texts]) + b"\xff"
        if 2 * len(self._edges) + len(data) > len(self._table):  # It could get over half full.
            self._reset_chunks(max(_MIN_SLOTS, 2 << len(data).bit_length()))
        digests, starts, stops, firsts = _split(np.frombuffer(data, np.uint8), len(texts))
        chunks, new = _look_up(digests, self._table.ravel(), len(self._edges) - 1)
        spans = map(slice, starts[new].tolist(), stops[new].tolist())
        joined = b" ".join(map(data.__getitem__, spans)).decode("utf-8", "surrogatepass")
        words = list(map(self._tokenize, joined.split(" ")[: len(new)]))
        self._term_ids += self.ids_of(chain.from_iterable(words))
        self._edges.extend(accumulate(map(len, words), initial=self._edges.pop()))
        return _expand(
            chunks, firsts, np.asarray(self._edges), np.frombuffer(self._term_ids, np.int32)
        )

    def _reset_chunks(self, slots: int) -> None:
        self._table = np.zeros((slots, 2), np.uint64)  # A chunk's hash, and its id.
        self._term_ids, self._edges = bytearray(), array("q", [0])


@compiled(nogil=True)
def _split(data: NDArray[np.uint8], texts: int) -> tuple[NDArray[np.uint64], Ints, Ints, Ints]:
    """Each chunk's hash, start and stop, and how many chunks come before each text."""
    capacity = len(data) // 2 + 1
    digests, spans = np.empty(capacity, np.uint64), np.empty((capacity, 2), np.int64)
    firsts, digest = np.zeros(texts + 1, np.int64), _FNV_BASIS
    count = text = start = 0
    # Nothing branches on where a word ends, as the processor cannot predict it.
    for stop, byte in enumerate(data):
        ends = (byte <= _SPACE) | (byte == _END_OF_TEXT)
        digests[count], spans[count, 0], spans[count, 1] = digest, start, stop
        count += ends & (start < stop)
        start = stop + 1 if ends else start
        digest = _FNV_BASIS if ends else (digest ^ np.uint64(byte)) * _FNV_PRIME
        if byte == _END_OF_TEXT:
            text += 1
            firsts[text] = count
    return digests[:count], spans[:count, 0], spans[:count, 1], firsts


@compiled(nogil=True)
def _look_up(
    digests: NDArray[np.uint64], table: NDArray[np.uint64], known: int
) -> tuple[Ints, Ints]:
    """Each chunk's id, and the positions of the chunks seen first here."""
    chunks, new = np.empty(len(digests), np.int32), np.empty(len(digests), np.int64)
    mask, added = len(table) - 2, 0
    slots = (digests ^ digests >> np.uint64(32)).astype(np.int64) & mask
    for at, digest in enumerate(digests):
        prefetch(table, slots[min(at + _PREFETCH_DISTANCE, len(slots) - 1)])
        slot = slots[at]
        while table[slot] and table[slot] != digest:
            slot = (slot + 2) & mask
        if not table[slot]:
            table[slot], table[slot + 1], new[added] = digest, known + added, at
            added += 1
        chunks[at] = table[slot + 1]
    return chunks, new[:added]


@compiled(nogil=True)
def _expand(chunks: Ints, firsts: Ints, edges: Ints, term_ids: Ints) -> tuple[Ints, Ints]:
    total = count = 0
    for chunk in chunks:
        total += edges[chunk + 1] - edges[chunk]
    expanded, lengths = np.empty(total, np.int32), np.empty(len(firsts) - 1, np.int32)
    for text in range(len(lengths)):
        first = count
        for chunk in chunks[firsts[text] : firsts[text + 1]]:
            for at in range(edges[chunk], edges[chunk + 1]):
                expanded[count] = term_ids[at]
                count += 1
        lengths[text] = count - first
    return expanded, lengths
