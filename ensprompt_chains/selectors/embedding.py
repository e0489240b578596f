"""Examples that are nearest in meaning."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from ensprompt_chains.errors import ModelError, require
from ensprompt_chains.files.values import well_formed
from ensprompt_chains.progress import without_loading_bars
from ensprompt_chains.retrieval.arrays import GrowableArray, Ints, top_k
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.pooled import PoolSelector

DEFAULT_EMBEDDINGS = "huggingface:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ENGLISH_EMBEDDINGS = "huggingface:sentence-transformers/all-MiniLM-L6-v2"
# Common in English alone. They make up a fifth or more of its words.
_ENGLISH_WORDS = frozenset("the and to of my it that you for this what with how not can".split())  # noqa: SIM905


class EmbeddingExampleSelector(PoolSelector):
    """Exact cosine search in memory. `embeddings` is a model or an `init_embeddings` name.

    For a vector store, use `RetrieverExampleSelector`.
    """

    def __init__(
        self,
        examples: Iterable[Mapping[str, Any]],
        *,
        k: int = 4,
        input_keys: Sequence[str] | None = None,
        embeddings: Embeddings | str = DEFAULT_EMBEDDINGS,
        spread: bool | str = False,
    ) -> None:
        super().__init__(examples, k=k, input_keys=input_keys, spread=spread)
        self.embeddings = load_embeddings(embeddings) if isinstance(embeddings, str) else embeddings
        texts = list(map(self.fields.example_text, self.pool, range(len(self.pool))))
        # Selectors that differ only in k embed their examples once. An object may have changed.
        key = (embeddings, self.fields.keys)
        self._vectors = GrowableArray(
            self.pool.packed().shared(key, lambda _: self._embed(texts))
            if isinstance(embeddings, str)
            else self._embed(texts)
        )

    def check_example(self, example: Example) -> None:
        self._required_fields.check(example, self.fields.keys)
        super().check_example(example)

    def _prepare_put(self, example: Example) -> Callable[[Sequence[int]], None]:
        put_row = super()._prepare_put(example)
        vector = self._embed([self.fields.example_text(example, len(self.pool))])

        def put(ids: Sequence[int]) -> None:
            self._vectors.extend(vector, self.pool.order.stored)  # Before a query can need it.
            put_row(ids)

        return put

    def _embed(self, texts: list[str]) -> NDArray[np.float32]:
        texts = list(map(well_formed, texts))
        vectors = np.array(self.embeddings.embed_documents(texts), dtype=np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return vectors

    def _rank(self, queries: Sequence[str], depth: int) -> list[list[int]]:
        # One query at a time: some models embed queries apart from documents, and padding in a
        # batch would let one input change another's examples.
        return [self._ranking(query)(depth).tolist() for query in queries]

    def _ranking(self, query: str) -> Callable[[int], Ints]:
        vector = np.array(self.embeddings.embed_query(well_formed(query)), dtype=np.float32)
        order = self.pool.order
        # BLAS rounds equal rows differently by their position, which would unsettle ties.
        scores = np.einsum("ij,j->i", self._vectors.array[: order.stored], vector)[order.ids]
        return lambda depth: order.ids[top_k(scores, depth)]


def default_embeddings(texts: Iterable[str]) -> str:
    """A smaller and more accurate model for English, and else the multilingual default."""
    words = " ".join(islice(texts, 500)).casefold().split()
    is_english = sum(word in _ENGLISH_WORDS for word in words) >= 0.08 * len(words)
    return _ENGLISH_EMBEDDINGS if is_english else DEFAULT_EMBEDDINGS


@cache
def load_embeddings(name: str) -> Embeddings:
    if is_local := name.startswith("huggingface:"):
        require("embedding", "langchain_huggingface", "sentence_transformers")
    from langchain.embeddings import init_embeddings

    try:
        with without_loading_bars() if is_local else nullcontext():
            return init_embeddings(name)
    except (OSError, ValueError, ImportError) as error:
        raise ModelError(f"Cannot load the embeddings {name!r}: {error}") from error
