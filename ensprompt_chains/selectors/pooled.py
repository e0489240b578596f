"""The base of the selectors that hold their own examples."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, Self

from ensprompt_chains.errors import InputError
from ensprompt_chains.retrieval.pool import Pool
from ensprompt_chains.selectors.base import (
    Example,
    ExampleSelector,
    Request,
    check_k,
    first_allowed,
)
from ensprompt_chains.selectors.fields import SAMPLE_SIZE, QueryFields
from ensprompt_chains.selectors.validation import Schema, read_pool


class PoolSelector(ExampleSelector):
    """Picks `k` examples from a pool, or all of them if it has fewer. Subclasses write `_rank`."""

    def __init__(
        self,
        examples: Iterable[Mapping[str, Any]],
        *,
        k: int = 4,
        input_keys: Sequence[str] | None = None,
    ) -> None:
        check_k(k)
        self.k = k
        self.pool = Pool(examples)
        if not len(self.pool):
            raise InputError("The pool of examples is empty. Give the selector at least one.")
        self.fields = QueryFields.of(self.pool[0], input_keys, self.pool)

    @classmethod
    def from_examples(
        cls, examples: Iterable[Mapping[str, Any]], k: int = 4, **options: Any
    ) -> Self:
        """The constructor, under the name that LangChain's selectors use."""
        return cls(examples, k=k, **options)

    @classmethod
    def from_file(cls, path: str | PathLike[str], k: int = 4, **options: Any) -> Self:
        """A selector over the rows of a CSV, TSV, JSON, JSONL, Parquet or xlsx file."""
        return cls(read_pool(path, options.get("input_keys")), k=k, **options)

    @property
    def input_keys(self) -> list[str] | None:
        return list(self.fields.keys) if self.fields.others is None else None

    def query_text(self, inputs: Mapping[str, Any]) -> str:
        return self.fields.query_text(inputs)

    def sample(self, limit: int) -> list[Example]:
        return self.pool.take(range(min(limit, len(self.pool))))

    @cached_property
    def _schema(self) -> Schema:
        return Schema.of(self.sample(SAMPLE_SIZE), self.fields.keys)

    def check_example(self, example: Example) -> None:
        self._schema.check(example)

    def add_example(self, example: Example) -> None:
        """Add an example to this selector alone."""
        self.check_example(example)
        self.pool.append(example)

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        return self.examples_at(self.top_ids(requests, self.k))

    @abstractmethod
    def _rank(self, queries: Sequence[str], depth: int) -> list[list[int]]:
        """Each query's best `depth` ids. A deeper ranking must extend a shallower one."""

    def top_ids(self, requests: Sequence[Request], count: int) -> list[list[int]]:
        """Each request's best `count` ids that it does not skip."""

        def allowed(request: Request, query: str, best: list[int]) -> list[int]:
            return first_allowed(
                lambda depth: best if depth == count else self._rank([query], depth)[0],
                count,
                self._skip_id(request),
            )

        queries = [self.query_text(request.inputs) for request in requests]
        return list(map(allowed, requests, queries, self._rank(queries, count)))

    def _skip_id(self, request: Request) -> Callable[[int], bool] | None:
        skip = request.skip
        return (lambda i: skip(self.pool[i])) if skip else None

    def examples_at(self, ids: Iterable[Iterable[int]]) -> list[list[Example]]:
        return [self.pool.take(list(row)) for row in ids]

    def __repr__(self) -> str:
        # Callbacks receive this on every call, so it never shows the pool.
        return (
            f"{type(self).__name__}(k={self.k}, input_keys={list(self.fields.keys)}, "
            f"examples={len(self.pool)})"
        )
