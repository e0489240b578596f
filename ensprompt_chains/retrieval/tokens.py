"""Text to search terms, in any script."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache
from operator import add

import regex
import Stemmer
from xxhash import xxh3_64_intdigest

from ensprompt_chains.errors import unknown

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


def term_of(text: str) -> int:
    """A 64-bit name for a text. With these an index needs no vocabulary in memory."""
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
