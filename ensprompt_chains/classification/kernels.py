"""How alike two inputs are: by their words, their embeddings or the model's hidden states."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from ensprompt_chains.classification.rows import Matrix, Row, Vector
from ensprompt_chains.errors import InputError

_MAX_CHARACTERS = 20_000
_WHOLE = slice(None)


class Kernel(Protocol):
    def features(self, rows: Sequence[Row]) -> Any:
        """A matrix with a row for each input."""

    def __call__(self, first: Any, second: Any) -> Matrix:
        """The similarity of each row of one feature matrix to each row of another."""


class WordKernel:
    """The mean of two TF-IDF cosines: of word n-grams and of character n-grams."""

    def __init__(self, sample: Sequence[Row]) -> None:
        self._idfs = [
            1 + np.log((1 + len(sample)) / (1 + np.bincount(one.indices, minlength=one.shape[1])))
            for one in _count_ngrams(sample)
        ]

    def features(self, rows: Sequence[Row]) -> Any:
        parts = _count_ngrams(rows)
        for part, idf in zip(parts, self._idfs, strict=True):
            part.data = ((1 + np.log(part.data)) * idf[part.indices]).astype(np.float32)
            lengths = np.sqrt(len(parts) * part.multiply(part).sum(axis=1).A1)
            part.data /= np.repeat(lengths, np.diff(part.indptr))
        return sparse.hstack(parts, format="csr")

    def __call__(self, first: Any, second: Any) -> Matrix:
        from sklearn.utils.extmath import safe_sparse_dot  # It is slow to import.

        # Transposing costs a copy, so it is done to the inputs, which are usually the fewer.
        return np.asarray(safe_sparse_dot(second, first.T, dense_output=True).T, dtype=np.float64)


def _count_ngrams(rows: Sequence[Row]) -> list[Any]:
    texts = [row.text[:_MAX_CHARACTERS] for row in rows]
    by_words, by_characters = _vectorizers()
    # Character n-grams stay within a word, so each distinct word is hashed only once.
    words, occurrences = _distinct_words(texts)
    counts = occurrences @ by_characters.transform(words)
    return [by_words.transform(texts), counts.sorted_indices()]


def _distinct_words(texts: Sequence[str]) -> tuple[list[str], Any]:
    """The words, and a matrix of how often each text has each."""
    ids = {"": 0}  # A vectorizer refuses an empty list.
    found = [[ids.setdefault(word, len(ids)) for word in text.split()] for text in texts]
    columns, starts = list(chain.from_iterable(found)), np.cumsum([0, *map(len, found)])
    ones = np.ones(len(columns), dtype=np.float32)
    return list(ids), sparse.csr_matrix((ones, columns, starts), shape=(len(texts), len(ids)))


@cache
def _vectorizers() -> list[Any]:
    """Hashing needs no vocabulary, so the words of an example added later count too."""
    from sklearn.feature_extraction.text import HashingVectorizer  # It is slow to import.

    options = {"n_features": 2**17, "alternate_sign": False, "norm": None, "dtype": np.float32}
    return [
        HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **options),
        HashingVectorizer(ngram_range=(2, 5), analyzer="char_wb", **options),
    ]


class VectorKernel:
    """A Gaussian kernel on one vector of each row, standardized and scaled to unit length."""

    def __init__(
        self, sample: Sequence[Row], field: str, part: slice = _WHOLE, *, gamma: float
    ) -> None:
        self._field, self._part, self._gamma = field, part, gamma
        vectors = self._vectors(sample)
        variance = vectors.var(axis=0)
        self._mean = vectors.mean(axis=0)
        # Few rows say little about a variance, so it is shrunk towards the typical one.
        self._scale = np.sqrt(variance + np.median(variance) * 4 / len(sample)).clip(min=1e-6)

    def features(self, rows: Sequence[Row]) -> Vector:
        return self.standardize(self._vectors(rows))

    def standardize(self, vectors: Vector) -> Vector:
        if vectors.shape[1] != len(self._mean):
            raise InputError(
                f"The classifier was fitted on vectors of size {len(self._mean)}, and this "
                f"{self._field.replace('_', ' ')} has {vectors.shape[1]}. Use the model that it "
                "was fitted on, or fit it again."
            )
        scaled: Vector = (vectors - self._mean) / self._scale
        scaled /= np.linalg.norm(scaled, axis=1, keepdims=True).clip(min=1e-12)
        return scaled

    def __call__(self, first: Vector, second: Vector) -> Matrix:
        return np.exp(self._gamma * (first @ second.T - 1), dtype=np.float64)

    def _vectors(self, rows: Sequence[Row]) -> Vector:
        return np.stack([getattr(row, self._field)[self._part].ravel() for row in rows])
