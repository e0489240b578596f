"""Finds a vector store's documents by their input, so that they can be deleted."""

from collections.abc import Callable
from functools import partial

from langchain_core.documents import Document
from langchain_core.vectorstores import VectorStore, VectorStoreRetriever

from ensprompt_chains.concurrency import call_sync_or_async
from ensprompt_chains.errors import InputError

_NEIGHBOURS = 32
_RANKING_OPTIONS = {"k", "fetch_k", "lambda_mult", "score_threshold"}


def check_can_delete(store: VectorStore) -> None:
    if all(
        getattr(type(store), name) is getattr(VectorStore, name) for name in ("delete", "adelete")
    ):
        raise InputError(
            f"A {type(store).__name__} cannot delete documents, so its examples cannot be "
            "replaced or removed. Use a store that can, or EmbeddingExampleSelector."
        )


def find_ids(
    retriever: VectorStoreRetriever, text: str, matches: Callable[[Document], bool]
) -> list[str]:
    """The ids of the matching documents near this text. The retriever's filter applies."""
    store, depth = retriever.vectorstore, _NEIGHBOURS
    options = {k: v for k, v in retriever.search_kwargs.items() if k not in _RANKING_OPTIONS}
    while True:
        near = call_sync_or_async(
            partial(store.similarity_search, text, k=depth, **options),
            partial(store.asimilarity_search, text, k=depth, **options),
        )
        if len(near) < depth or not any(map(matches, near[depth // 2 :])):
            break
        depth *= 4
    ids = [document.id for document in near if matches(document)]
    if None in ids:
        raise InputError(
            f"A {type(store).__name__} returns documents without their ids, so its examples "
            "cannot be replaced or removed. Edit the store itself."
        )
    return [one for one in ids if one is not None]
