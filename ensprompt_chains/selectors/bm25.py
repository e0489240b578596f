"""Examples that share the input's words."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ensprompt_chains.errors import InputError
from ensprompt_chains.retrieval.bm25 import best_first
from ensprompt_chains.retrieval.formula import Floats
from ensprompt_chains.retrieval.pool import Pool
from ensprompt_chains.retrieval.storage import Arrays
from ensprompt_chains.retrieval.tokens import Tokenizer
from ensprompt_chains.selectors.base import Example, Request
from ensprompt_chains.selectors.indexed import IndexedSelector, Progress

_INSTANT_POOL = 10_000  # Searched in about 0.2 ms.


class BM25ExampleSelector(IndexedSelector):
    """The `k` examples with the highest BM25 score, best first; ties go to the earlier one.

    `language` is an ISO code, and turns stemming on. `scorer` is a class from rank-bm25, such
    as `BM25Okapi`, whose scores then replace ours.
    """

    def __init__(
        self,
        examples: Iterable[Mapping[str, Any]],
        *,
        k: int = 4,
        input_keys: Sequence[str] | None = None,
        language: str | None = None,
        scorer: Callable[[list[list[str]]], Any] | None = None,
        progress: Progress | None = None,
    ) -> None:
        if scorer is not None and not callable(scorer):
            raise InputError(f"scorer is {scorer!r}. Pass a class, such as rank_bm25.BM25Okapi.")
        tokenize = Tokenizer(language)
        super().__init__(examples, k=k, input_keys=input_keys, tokenize=tokenize, progress=progress)
        self._scorer = scorer
        self._fitted: tuple[int, Any] = (0, None)

    @property
    def is_instant(self) -> bool:
        is_stock = type(self) is BM25ExampleSelector and self._scorer is None
        return is_stock and len(self._index) == len(self.pool) <= _INSTANT_POOL

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        return self.examples_at(self.top_ids(self._rank, requests, self.k))

    def scores(self, inputs: Mapping[str, Any]) -> Floats:
        """Every example's score for this input, in pool order."""
        return self._scores(self.query_text(inputs))

    def _rank(self, queries: Sequence[str], depth: int) -> list[list[int]]:
        if self._scorer is None:
            return super()._rank(queries, depth)
        return [best_first(self._scores(query), depth).tolist() for query in queries]

    def _scores(self, query: str) -> Floats:
        index = self._current_index()
        # rank-bm25 divides by zero on a pool without words.
        if self._scorer is None or not any(run.total_length for run in index.runs):
            return index.scores(query)
        size, fitted = self._fitted
        if size != len(index):  # rank-bm25 cannot add a row.
            batches = self._texts(range(len(index)))
            fitted = self._scorer([index.tokenize(text) for texts in batches for text in texts])
            self._fitted = len(index), fitted
        return np.asarray(fitted.get_scores(index.tokenize(query)))

    def _store(self, settings: dict[str, Any], parts: dict[str, Arrays]) -> None:
        settings["bm25"] = {"language": self._index.tokenize.language}
        settings["has_scorer"] = self._scorer is not None

    @classmethod
    def _restore(
        cls, pool: Pool, options: dict[str, Any], settings: dict[str, Any], parts: dict[str, Arrays]
    ) -> Self:
        if settings.get("has_scorer") and "scorer" not in options:
            raise InputError(
                "This selector was saved with a scorer, and a folder holds no code. "
                "Pass the same scorer= to load(), or scorer=None for the default."
            )
        return cls(pool, **settings.get("bm25", {}) | options)
