"""Any LangChain retriever as an example selector."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable
from langchain_core.vectorstores import VectorStoreRetriever

from ensprompt_chains.concurrency import call_sync_or_async, map_concurrently
from ensprompt_chains.errors import InputError
from ensprompt_chains.selectors.base import (
    Example,
    ExampleSelector,
    Request,
    check_k,
    first_allowed,
)
from ensprompt_chains.selectors.fields import QueryFields


class RetrieverExampleSelector(ExampleSelector):
    """Turns the documents that a retriever finds into examples.

    An example is the document's metadata. Where that lacks the (single) input key, or there
    are no `input_keys`, the document's text fills that key or `page_content`. Pass
    `to_example` for any other arrangement. `k` defaults to the retriever's own count.
    """

    def __init__(
        self,
        retriever: Runnable[str, list[Document]],
        *,
        k: int | None = None,
        input_keys: Sequence[str] | None = None,
        to_example: Callable[[Document], Example] | None = None,
    ) -> None:
        if k is not None:
            check_k(k)
        elif isinstance(retriever, VectorStoreRetriever):
            k = retriever.search_kwargs.get("k", 4)  # LangChain's default.
        self.retriever = retriever
        self.k = k
        self.to_example = to_example
        self._fields = QueryFields.of({}, input_keys) if input_keys else None

    @property
    def input_keys(self) -> list[str] | None:
        return list(self._fields.keys) if self._fields else None

    def query_text(self, inputs: Mapping[str, Any]) -> str:
        return self._fields.query_text(inputs) if self._fields else super().query_text(inputs)

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        return map_concurrently(self._choose_one, requests)

    def _choose_one(self, request: Request) -> list[Example]:
        fetch = partial(self._fetch, self.query_text(request.inputs))
        if self.k and isinstance(self.retriever, VectorStoreRetriever):
            return first_allowed(lambda depth: fetch(k=depth), self.k, request.skip)
        return request.allowed(fetch())[: self.k]

    def _fetch(self, query: str, **search: Any) -> list[Example]:
        documents = call_sync_or_async(
            partial(self.retriever.invoke, query, **search),
            partial(self.retriever.ainvoke, query, **search),
        )
        return [(self.to_example or self._from_metadata)(document) for document in documents]

    def _from_metadata(self, document: Document) -> Example:
        keys = self.input_keys or []
        return {
            keys[0] if len(keys) == 1 else "page_content": document.page_content,
            **document.metadata,
        }

    def add_example(self, example: Example) -> list[str]:
        retriever = self.retriever
        if not isinstance(retriever, VectorStoreRetriever):
            raise InputError(
                f"A {type(retriever).__name__} cannot take new documents. "
                "Add the example to the index behind it."
            )
        text = (self._fields or QueryFields.of(example, None)).example_text(example, 0)
        documents = [Document(text, metadata=dict(example))]
        return call_sync_or_async(retriever.add_documents, retriever.aadd_documents, documents)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({type(self.retriever).__name__}, k={self.k})"
