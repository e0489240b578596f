"""The base of the selectors that hold their own examples."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from typing import Any, Self

import numpy as np

from ensprompt_chains.errors import InputError
from ensprompt_chains.files.memory import as_example
from ensprompt_chains.retrieval.arrays import GrowableArray, Ints
from ensprompt_chains.retrieval.pool import Pool, batches
from ensprompt_chains.selectors.base import (
    Example,
    ExampleSelector,
    Request,
    check_k,
    first_allowed,
)
from ensprompt_chains.selectors.editing import Edit, EditLock, Inputs, SameInput, input_hash
from ensprompt_chains.selectors.fields import SAMPLE_SIZE, QueryFields
from ensprompt_chains.selectors.spread import Labels, label_field
from ensprompt_chains.selectors.validation import RequiredFields, read_complete_examples


class PoolSelector(ExampleSelector):
    """Picks `k` examples from a pool, or all of them if it has fewer. Subclasses write `_rank`.

    `spread` names the label's field, or is True to infer it. The labels then take turns.
    """

    #: A hash of each example's input, by id. The first edit makes them.
    _input_hashes: GrowableArray | None = None

    def __init__(
        self,
        examples: Iterable[Mapping[str, Any]],
        *,
        k: int = 4,
        input_keys: Sequence[str] | None = None,
        spread: bool | str = False,
    ) -> None:
        check_k(k)
        self.k = k
        self.pool = Pool(examples)
        if not len(self.pool):
            raise InputError("The pool of examples is empty. Give the selector at least one.")
        self.fields = QueryFields.of(self.pool[0], input_keys, self.pool)
        self.spread = label_field(spread, list(self.pool[0]), self.fields.keys) if spread else None
        self._labels = Labels(self.pool, self.spread) if self.spread else None
        self._lock = EditLock()

    @classmethod
    def from_examples(
        cls, examples: Iterable[Mapping[str, Any]], k: int = 4, **options: Any
    ) -> Self:
        """The constructor, under the name that LangChain's selectors use."""
        return cls(examples, k=k, **options)

    @classmethod
    def from_file(cls, path: str | PathLike[str], k: int = 4, **options: Any) -> Self:
        """A selector over the rows of a CSV, TSV, JSON, JSONL, Parquet or xlsx file."""
        return cls(read_complete_examples(path, options.get("input_keys")), k=k, **options)

    @property
    def input_keys(self) -> list[str] | None:
        return list(self.fields.keys) if self.fields.others is None else None

    def query_text(self, inputs: Mapping[str, Any]) -> str:
        return self.fields.query_text(inputs)

    def sample(self, limit: int) -> list[Example]:
        return list(islice(self.pool, limit))

    @cached_property
    def _required_fields(self) -> RequiredFields:
        return RequiredFields.of(self.sample(SAMPLE_SIZE), self.fields.keys)

    def check_example(self, example: Example) -> None:
        self._required_fields.check(example, [self.spread] if self.spread else [])

    def add_example(self, example: Example) -> None:
        """Add an example to this selector alone."""
        put = self._prepare_put(as_example(example))
        with self._lock.editing():
            put([])

    def prepare_edit(self, inputs: Inputs, new: Example | None) -> Edit:
        put = self.pool.remove if new is None else self._prepare_put(new)
        is_same = SameInput(inputs, self.fields.keys)

        def find() -> list[int]:
            ids = self._ids_like(is_same)
            ids = [i for i, slot in zip(ids, self.pool.order.slots(ids), strict=True) if slot >= 0]
            ids = [i for i, one in zip(ids, self.pool.by_id(ids), strict=True) if is_same(one)]
            if new is None and len(ids) == len(self.pool):
                raise InputError("The pool would be empty without this example. Add another first.")
            return ids

        def edit() -> bool:
            with self._lock.editing():
                put(ids := find())
                return bool(ids)

        if new is None:
            with self._lock.editing():
                find()
        return edit

    def _prepare_put(self, example: Example) -> Callable[[Sequence[int]], None]:
        """Does all that can fail. What it returns puts the example in place of some ids."""
        self.check_example(example)

        def put(ids: Sequence[int]) -> None:
            if self._labels:
                self._labels.record(self.pool.order.stored, example)
            self.pool.replace(ids, example)

        return put

    def _ids_like(self, is_same: SameInput) -> list[int]:
        """A few ids, retired or not, that include those with this input."""
        keys = self.fields.keys

        def hashes(start: int, stop: int) -> Ints:
            examples = (one for ids in batches(range(start, stop)) for one in self.pool.by_id(ids))
            return np.fromiter((input_hash(one, keys) for one in examples), np.uint64)

        if (known := self._input_hashes) is None:
            first = self.pool.shared(("inputs", keys), lambda size: hashes(0, size))
            known = self._input_hashes = GrowableArray(first)
        known.extend(hashes(len(known.array), self.pool.order.stored))
        ids: list[int] = np.flatnonzero(known.array == input_hash(is_same.fields, keys)).tolist()
        return ids

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        if labels := self._labels:
            return self.examples_at(
                self._lock.between_edits(partial(self._spread_ids, labels, request))
                for request in requests
            )
        return self.examples_at(self.top_ids(requests, self.k))

    @abstractmethod
    def _rank(self, queries: Sequence[str], depth: int) -> list[list[int]]:
        """Each query's best `depth` ids. A deeper ranking must extend a shallower one."""

    def _ranking(self, query: str) -> Callable[[int], Sequence[int] | Ints]:
        """`_rank` for a query that may be asked to several depths."""
        return lambda depth: self._rank([query], depth)[0]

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

    def _spread_ids(self, labels: Labels, request: Request) -> list[int]:
        return labels.spread(
            self._ranking(self.query_text(request.inputs)),
            self.k,
            counts=labels.counts(self.pool.order),
            shown=request.shown,
            skip=self._skip_id(request),
        )

    def _skip_id(self, request: Request) -> Callable[[int], bool] | None:
        skip = request.skip
        return (lambda i: skip(self.pool.by_id([i])[0])) if skip else None

    def examples_at(self, ids: Iterable[Iterable[int]]) -> list[list[Example]]:
        return [self.pool.by_id(list(row)) for row in ids]

    def __repr__(self) -> str:
        # Callbacks receive this on every call, so it never shows the pool.
        return (
            f"{type(self).__name__}(k={self.k}, input_keys={list(self.fields.keys)}, "
            f"examples={len(self.pool)})"
        )
