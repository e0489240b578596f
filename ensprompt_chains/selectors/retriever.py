"""Any LangChain retriever as an example selector."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable
from langchain_core.vectorstores import VectorStoreRetriever

from ensprompt_chains.concurrency import call_sync_or_async, map_concurrently
from ensprompt_chains.errors import InputError
from ensprompt_chains.files.values import well_formed
from ensprompt_chains.selectors.base import (
    Example,
    ExampleSelector,
    Request,
    check_k,
    first_allowed,
)
from ensprompt_chains.selectors.editing import Edit, EditLock, Inputs, SameInput
from ensprompt_chains.selectors.fields import QueryFields
from ensprompt_chains.selectors.validation import RequiredFields, nearest_examples
from ensprompt_chains.selectors.vector_store import check_can_delete, find_ids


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
        elif _has_k(retriever):
            k = vars(retriever)["k"]
        self.retriever = retriever
        self.k = k
        self.to_example = to_example
        self._fields = QueryFields.of({}, input_keys) if input_keys else None
        self._lock = EditLock()

    @property
    def input_keys(self) -> list[str] | None:
        return list(self._fields.keys) if self._fields else None

    def query_text(self, inputs: Mapping[str, Any]) -> str:
        return self._fields.query_text(inputs) if self._fields else super().query_text(inputs)

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        return self._lock.between_edits(lambda: map_concurrently(self._choose_one, requests))

    def _choose_one(self, request: Request) -> list[Example]:
        query = well_formed(self.query_text(request.inputs))
        if self.k and (_has_k(self.retriever) or isinstance(self.retriever, VectorStoreRetriever)):
            return first_allowed(partial(self._fetch, query), self.k, request.skip)
        return request.allowed(self._fetch(query))[: self.k]

    def _fetch(self, query: str, depth: int | None = None) -> list[Example]:
        retriever, search = self.retriever, dict[str, Any]()
        if depth and isinstance(retriever, VectorStoreRetriever):
            search["k"] = depth
        elif depth:
            retriever = copy.copy(retriever)
            retriever.k = depth  # type: ignore[attr-defined]
        documents = call_sync_or_async(
            partial(retriever.invoke, query, **search),
            partial(retriever.ainvoke, query, **search),
        )
        return list(map(self._example_of, documents))

    def _example_of(self, document: Document) -> Example:
        if self.to_example:
            return self.to_example(document)
        keys = self.input_keys or []
        return {
            keys[0] if len(keys) == 1 else "page_content": document.page_content,
            **document.metadata,
        }

    def check_example(self, example: Example) -> None:
        if not isinstance(self.retriever, VectorStoreRetriever):
            raise InputError(
                f"A {type(self.retriever).__name__} cannot take new documents. "
                "Add the example to the index behind it."
            )
        RequiredFields().check(example, self.input_keys or ())
        if not self.to_example:  # With one, the stored fields need not be those of its results.
            sample = nearest_examples(lambda: self._fetch(self._text_of(example)))
            stored = [{k: v for k, v in one.items() if k != "page_content"} for one in sample]
            RequiredFields.of(stored, self.input_keys).check(example)

    def _text_of(self, example: Mapping[str, Any]) -> str:
        return well_formed((self._fields or QueryFields.of(example, None)).example_text(example, 0))

    def add_example(self, example: Example) -> list[str]:
        self.check_example(example)
        return self._add(example)

    def _add(self, example: Example) -> list[str]:
        retriever = cast(VectorStoreRetriever, self.retriever)
        documents = [Document(self._text_of(example), metadata=dict(example))]
        return call_sync_or_async(retriever.add_documents, retriever.aadd_documents, documents)

    def prepare_edit(self, inputs: Inputs, new: Example | None) -> Edit:
        retriever = self.retriever
        if not isinstance(retriever, VectorStoreRetriever):
            raise InputError(
                f"A {type(retriever).__name__} cannot replace or remove documents. "
                "Edit the index behind it."
            )
        store = retriever.vectorstore
        check_can_delete(store)
        if self._fields is None:
            raise InputError("Examples are matched by their input. Give the selector input_keys.")
        if new is not None:
            self.check_example(new)
        is_same = SameInput(inputs, self._fields.keys)
        text = self._text_of(is_same.fields)
        find = partial(find_ids, retriever, text, lambda one: is_same(self._example_of(one)))
        find()  # It refuses a store that gives no ids.

        def edit() -> bool:
            with self._lock.editing():
                found = find()
                # Added first, so that a failure loses nothing. Some stores reuse the id.
                added = [] if new is None else self._add(new)
                if old := [one for one in found if one not in added]:
                    call_sync_or_async(store.delete, store.adelete, old)
                return bool(found)

        return edit

    def __repr__(self) -> str:
        return f"{type(self).__name__}({type(self.retriever).__name__}, k={self.k})"


def _has_k(retriever: object) -> bool:
    """Whether a field `k` says how many documents it returns, as in BM25Retriever."""
    return isinstance(retriever, BaseRetriever) and isinstance(vars(retriever).get("k"), int)
