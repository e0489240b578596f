"""Examples that share the input's words, and the base of all selectors with a BM25 index."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np

from ensprompt_chains.errors import InputError
from ensprompt_chains.paths import user_path
from ensprompt_chains.retrieval.arrays import Arrays, Floats, top_k
from ensprompt_chains.retrieval.bm25.index import BM25Index
from ensprompt_chains.retrieval.bm25.postings import Postings
from ensprompt_chains.retrieval.bm25.tokenizer import Tokenizer
from ensprompt_chains.retrieval.order import Order
from ensprompt_chains.retrieval.pool import Pool, batches
from ensprompt_chains.retrieval.storage import read_folder, write_folder
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.editing import SameInput
from ensprompt_chains.selectors.fields import QueryFields
from ensprompt_chains.selectors.pooled import PoolSelector

Progress = Callable[[int], object]
"""Told how many more examples are done."""


class IndexedSelector(PoolSelector):
    """Keeps a BM25 index in step with its pool."""

    #: The parses in the folder that it was loaded from, which it saves again even if it uses none.
    _loaded_parses: tuple[dict[str, Any], Arrays] | None = None

    def __init__(
        self,
        examples: Iterable[Mapping[str, Any]],
        *,
        k: int,
        input_keys: Sequence[str] | None,
        spread: bool | str,
        tokenize: Tokenizer,
        progress: Progress | None,
    ) -> None:
        super().__init__(examples, k=k, input_keys=input_keys, spread=spread)
        self._index = BM25Index.of(self._postings(self.pool, tokenize, progress), tokenize)
        self._current_index()

    def check_example(self, example: Example) -> None:
        self._required_fields.check(example, self.fields.keys)
        super().check_example(example)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the examples, the index and the options to a folder that `load` opens."""
        pool, tokenize = self.pool.packed(), self._index.tokenize
        settings: dict[str, Any] = {
            "k": self.k,
            "input_keys": self.input_keys,
            "spread": self.spread,
            "postings": [self.fields.keys, tokenize.language],
        }
        parts = {"pool": pool.to_arrays(), "postings": self._postings(pool, tokenize).to_arrays()}
        if self._loaded_parses:
            settings["syntax"], parts["parses"] = self._loaded_parses
        self._store(settings, parts)
        write_folder(user_path(folder), settings, parts)

    @classmethod
    def load(cls, folder: str | PathLike[str], **options: Any) -> Self:
        """Open a folder that any of these selectors saved. Options replace the saved ones."""
        settings, parts = read_folder(user_path(folder))
        pool = Pool.from_arrays(parts["pool"])
        keys, language = settings["postings"]
        pool.shared(
            (tuple(keys), Tokenizer(language)), lambda _: Postings.from_arrays(parts["postings"])
        )
        # Inferred again, the fields could differ from those that were indexed.
        is_inferable = QueryFields.of(pool[0], settings["input_keys"], pool).keys == tuple(keys)
        input_keys = settings["input_keys"] if is_inferable else keys
        spread = settings.get("spread") or False
        options = {"k": settings["k"], "input_keys": input_keys, "spread": spread} | options
        selector = cls._restore(pool, options, settings, parts)
        if "parses" in parts:
            selector._loaded_parses = settings["syntax"], parts["parses"]
        return selector

    def _store(self, settings: dict[str, Any], parts: dict[str, Arrays]) -> None:
        """Add what `_restore` needs."""

    @classmethod
    def _restore(
        cls, pool: Pool, options: dict[str, Any], settings: dict[str, Any], parts: dict[str, Arrays]
    ) -> Self:
        return cls(pool, **options)

    def _postings(
        self, pool: Pool, tokenize: Tokenizer, progress: Progress | None = None
    ) -> Postings:
        def build(size: int) -> Postings:
            return Postings.of(self._texts(range(size), progress, pool), size, tokenize)

        return pool.shared((self.fields.keys, tokenize), build)

    def _current_index(self) -> BM25Index:
        # No lock: at worst two threads do the same work, or a later query repeats it.
        index, order = self._index, self.pool.order
        if index.order is not order:
            self._index = index = index.updated(order, self._texts)
        return index

    def _rank(self, queries: Sequence[str], depth: int) -> list[list[int]]:
        return self._current_index().search(queries, depth)

    def _ids_like(self, is_same: SameInput) -> list[int]:
        return self._current_index().ids_like(self.fields.example_text(is_same.fields, 0))

    def _texts(
        self, ids: Sequence[int], progress: Progress | None = None, pool: Pool | None = None
    ) -> Iterator[list[str]]:
        """The texts to match on, in batches."""
        keys = self.fields.keys
        for batch in batches(ids):
            examples = (pool or self.pool).by_id(batch)
            texts: list[Any] = [example.get(keys[0]) for example in examples]
            if len(keys) > 1 or set(map(type, texts)) != {str}:
                texts = list(map(self.fields.example_text, examples, batch))
            yield texts
            if progress:
                progress(len(batch))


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
        spread: bool | str = False,
        progress: Progress | None = None,
    ) -> None:
        if scorer is not None and not callable(scorer):
            raise InputError(f"scorer is {scorer!r}. Pass a class, such as rank_bm25.BM25Okapi.")
        tokenize = Tokenizer(language)
        super().__init__(
            examples,
            k=k,
            input_keys=input_keys,
            spread=spread,
            tokenize=tokenize,
            progress=progress,
        )
        self._scorer = scorer
        self._fitted: tuple[Order | None, Any] = (None, None)

    def scores(self, inputs: Mapping[str, Any]) -> Floats:
        """Every example's score for this input, in pool order."""
        return self._scores(self._current_index(), self.query_text(inputs))

    def _rank(self, queries: Sequence[str], depth: int) -> list[list[int]]:
        if self._scorer is None:
            return super()._rank(queries, depth)
        index = self._current_index()
        ids = index.order.ids
        return [ids[top_k(self._scores(index, query), depth)].tolist() for query in queries]

    def _scores(self, index: BM25Index, query: str) -> Floats:
        # rank-bm25 divides by zero on a pool without words.
        if self._scorer is None or not index.mean_length:
            return index.scores(query)
        order, fitted = self._fitted
        if order is not index.order:  # rank-bm25 cannot add or remove a row.
            batches = self._texts(index.order.ids.tolist())
            fitted = self._scorer([index.tokenize(text) for texts in batches for text in texts])
            self._fitted = index.order, fitted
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
