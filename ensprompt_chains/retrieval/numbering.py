"""Texts to the numbers of their terms.

The pieces between a pool's spaces repeat so much that each is tokenized once and then looked up.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.retrieval.formula import Ints
from ensprompt_chains.retrieval.tokens import Tokenizer, term_of

_PIECES_KEPT = 1 << 21


class Numbering(dict[str, bytes]):
    """Numbers terms in order of appearance, as four bytes each."""

    def __init__(self, tokenize: Tokenizer) -> None:
        self._tokenize = tokenize
        self._words: defaultdict[str, int] = defaultdict(count().__next__)

    def read(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        """The texts' numbers, end to end, and how many each text has."""
        packed = [b"".join(map(self.__getitem__, text.split())) for text in texts]
        lengths = np.fromiter(map(len, packed), np.int64) // 4
        return np.frombuffer(b"".join(packed), np.int32), lengths

    def terms(self) -> NDArray[np.uint64]:
        """The term that each number stands for."""
        return np.fromiter(map(term_of, self._words), np.uint64)

    def numbers_of(self, words: Iterable[str]) -> bytes:
        return array("i", map(self._words.__getitem__, words)).tobytes()

    def __missing__(self, piece: str) -> bytes:
        if len(self) >= _PIECES_KEPT:
            self.clear()
        return self.setdefault(piece, self.numbers_of(self._tokenize(piece)))
