"""The base of the selectors that search their pool, and can save what that took."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ensprompt_chains.retrieval.bm25 import BM25Index
from ensprompt_chains.retrieval.pool import Pool, batches
from ensprompt_chains.retrieval.postings import Postings
from ensprompt_chains.retrieval.storage import Arrays, read_folder, write_folder
from ensprompt_chains.retrieval.tokens import Tokenizer
from ensprompt_chains.selectors.base import Example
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
        tokenize: Tokenizer,
        progress: Progress | None,
    ) -> None:
        super().__init__(examples, k=k, input_keys=input_keys)
        self._index = BM25Index(tokenize, (self._postings(self.pool, tokenize, progress),))
        self._current_index()

    def add_example(self, example: Example) -> None:
        """Add an example to this selector alone. The next query indexes it."""
        if isinstance(example, Mapping):  # The pool refuses anything else.
            self.fields.example_text(example, len(self.pool))
        super().add_example(example)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the examples, the index and the options to a folder that `load` opens."""
        pool, tokenize = self.pool.packed(), self._index.tokenize
        settings: dict[str, Any] = {
            "k": self.k,
            "input_keys": self.input_keys,
            "postings": [self.fields.keys, tokenize.language],
        }
        parts = {"pool": pool.to_arrays(), "postings": self._postings(pool, tokenize).to_arrays()}
        if self._loaded_parses:
            settings["syntax"], parts["parses"] = self._loaded_parses
        self._store(settings, parts)
        write_folder(Path(folder).expanduser(), settings, parts)

    @classmethod
    def load(cls, folder: str | PathLike[str], **options: Any) -> Self:
        """Open a folder that any of these selectors saved. Options replace the saved ones."""
        settings, parts = read_folder(Path(folder).expanduser())
        pool = Pool.from_arrays(parts["pool"])
        keys, language = settings["postings"]
        pool.shared(
            (tuple(keys), Tokenizer(language)), lambda _: Postings.from_arrays(parts["postings"])
        )
        options = {"k": settings["k"], "input_keys": settings["input_keys"]} | options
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
            return Postings.of(self._texts(range(size), progress), size, tokenize)

        return pool.shared((self.fields.keys, tokenize), build)

    def _current_index(self) -> BM25Index:
        # No lock: at worst two threads do the same work, or a later query repeats it.
        index, size = self._index, len(self.pool)
        if len(index) < size:
            self._index = index = index.grown_to(size, self._texts)
        return index

    def _rank(self, queries: Sequence[str], depth: int) -> list[list[int]]:
        return self._current_index().search(queries, depth)

    def _texts(self, ids: Sequence[int], progress: Progress | None = None) -> Iterator[list[str]]:
        """The texts to match on, in batches."""
        keys = self.fields.keys
        for batch in batches(ids):
            examples = self.pool.take(batch)
            texts: list[Any] = [example.get(keys[0]) for example in examples]
            if len(keys) > 1 or set(map(type, texts)) != {str}:
                texts = list(map(self.fields.example_text, examples, batch))
            yield texts
            if progress:
                progress(len(batch))
