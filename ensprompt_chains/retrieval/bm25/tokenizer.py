"""Text to search terms, in any script, and terms to ids."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count
from operator import add

import numpy as np
import regex
import Stemmer
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ensprompt_chains.errors import unknown
from ensprompt_chains.retrieval.arrays import Ints

# Scripts whose spaces, if any, do not mark words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
_RUNS = regex.compile(
    rf"({_LETTER}[{_LETTER}\p{{M}}]*)|([[{_UNSPACED}]&&[\p{{L}}\p{{M}}\p{{N}}]]+)", regex.VERSION1
)
_ASCII_WORDS = re.compile(r"[a-z0-9]+")
# Soft hyphens and joiners sit inside words; the dot is what case folding leaves of Turkish İ.
_INVISIBLE = regex.compile("[\u00ad\u200c\u200d\u2060]|(?<=i)\u0307")
_SNOWBALL_CODES = (
    "ar ca cs da de el en eo es et eu fa fi fr ga hi hu hy id it lt ne nl no pl pt ro ru sr sv "
    "ta tr yi"
)
_MAX_CHUNKS = 1 << 21


@dataclass(frozen=True)
class Tokenizer:
    """Case-folded words and numbers; characters and their pairs where words are not spaced."""

    language: str | None = None
    """The ISO code of the language to stem in."""

    def __post_init__(self) -> None:
        if self.language is not None and not _stemmer(self.language):
            raise unknown(
                "stemming language", self.language, filter(_stemmer, _SNOWBALL_CODES.split())
            )

    def __call__(self, text: str) -> list[str]:
        words = _ASCII_WORDS.findall(text.lower()) if text.isascii() else _words(text)
        if self.language is None:
            return words
        return [_stem(word, self.language) for word in words]


def hash_text(text: str) -> int:
    """A 64-bit hash. With these, a built index needs no vocabulary in memory."""
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def _words(text: str) -> list[str]:
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    words = []
    for word, run in _RUNS.findall(_INVISIBLE.sub("", folded)):
        words += [word] if word else [*run, *map(add, run, run[1:])]
    return words


@cache
def _stemmer(language: str) -> "Stemmer.Stemmer | None":
    try:
        return Stemmer.Stemmer(language, 0)
    except KeyError:
        return None


@lru_cache(maxsize=1 << 16)
def _stem(word: str, language: str) -> str:
    return _stemmer(language).stemWord(word)  # type: ignore[no-any-return,union-attr]


class Vocabulary(dict[str, bytes]):
    """Gives terms four-byte ids in order of appearance, while a segment is built.

    The chunks between spaces repeat so much that each is tokenized once and then looked up.
    """

    def __init__(self, tokenize: Tokenizer) -> None:
        self._tokenize = tokenize
        self._words: defaultdict[str, int] = defaultdict(count().__next__)

    def encode(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        """The texts' term ids, end to end, and how many each text has."""
        packed = [b"".join(map(self.__getitem__, text.split())) for text in texts]
        lengths = np.fromiter(map(len, packed), np.int64) // 4
        return np.frombuffer(b"".join(packed), np.int32), lengths

    def terms(self) -> NDArray[np.uint64]:
        """The hash of the term that each id stands for."""
        return np.fromiter(map(hash_text, self._words), np.uint64)

    def ids_of(self, words: Iterable[str]) -> bytes:
        return array("i", map(self._words.__getitem__, words)).tobytes()

    def __missing__(self, chunk: str) -> bytes:
        if len(self) >= _MAX_CHUNKS:
            self.clear()
        return self.setdefault(chunk, self.ids_of(self._tokenize(chunk)))
