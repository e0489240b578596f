"""Keeps a test item out of its own examples."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ensprompt_chains.files.columns import value_at
from ensprompt_chains.selectors.fields import as_text, key_names

Question = dict[str, str]


class _Block:
    """The items of one `hold_out` block, with an inverted index from values to item ids."""

    def __init__(self, keys: Sequence[str], items: Iterable[Mapping[str, Any]]) -> None:
        self.keys = key_names(keys)
        self.questions = [self.question(item) for item in items]
        self.ids = set(range(len(self.questions)))
        self._by_value: defaultdict[str, set[int]] = defaultdict(set)
        for i, question in enumerate(self.questions):
            for value in question.values():
                self._by_value[value].add(i)
        # A value that many items share, such as a language code, would make a look-up a scan.
        self._by_rarest: defaultdict[str, list[int]] = defaultdict(list)
        for i, question in enumerate(self.questions):
            rarest = min(question.values(), key=lambda one: len(self._having(one)), default="")
            self._by_rarest[rarest].append(i)

    def question(self, inputs: Mapping[str, Any]) -> Question:
        named = {key: value_at(inputs, key) for key in self.keys}
        present = {key: one for key, one in named.items() if key in inputs or one is not None}
        return _comparable_fields(present or inputs)

    def whole_matches(self, inputs: Question) -> set[int]:
        """The items whose values are all in the input, under any names."""
        values = set(inputs.values())
        candidates = (i for value in values for i in self._by_rarest.get(value, ()))
        return {i for i in candidates if values.issuperset(self.questions[i].values())}

    def partial_matches(self, inputs: Question) -> set[int]:
        """The items of which the input is some fields, as a chain may pass on only those."""
        values = [inputs[key] for key in self.keys if key in inputs] or inputs.values()
        return set.intersection(*sorted(map(self._having, values), key=len)) if values else set()

    def repeats(self, ids: set[int], example: Question) -> bool:
        """Whether the example is one of these items."""
        candidates = (i for value in example.values() for i in self._having(value) & ids)
        return any(_is_same(self.questions[i], example) for i in candidates)

    def _having(self, value: str) -> set[int]:
        return self._by_value.get(value, set())


_entered: ContextVar[tuple[_Block, ...]] = ContextVar("hold_out", default=())
# Every thread's blocks, since a plain thread does not inherit context variables.
_open: set[_Block] = set()


@contextmanager
def hold_out(keys: Sequence[str], items: Iterable[Mapping[str, Any]] = ()) -> Iterator[None]:
    """Within this block, no input gets an example that equals it on these fields.

    In an app an exact match is the best example there is; in an evaluation it is the answer.
    Give the `items` being asked if a chain may edit them, or hand them to threads of its own.
    An input that matches none of them then gets none of them as an example, and even in a thread
    outside the block, no item gets its own row.
    """
    block = _Block(keys, items)
    token = _entered.set((*_entered.get(), block))
    _open.add(block)
    try:
        yield
    finally:
        _open.remove(block)
        _entered.reset(token)


def comparable(value: object) -> str:
    """A value without the differences of case, spacing and Unicode form that hide a duplicate."""
    return " ".join(unicodedata.normalize("NFKC", as_text(value)).casefold().split())


def own_row(inputs: Mapping[str, Any]) -> Callable[[Mapping[str, Any]], bool] | None:
    """A test for the input's own row and its duplicates, or None if it is not held out."""
    entered = _entered.get()
    if not entered and not _open:
        return None
    fields = _comparable_fields(inputs)
    asked = [block.question(inputs) for block in entered if not block.ids]
    held = [(block, ids) for block in entered if (ids := block.whole_matches(fields))]
    held = held or [(block, block.ids) for block in entered]
    # A long-lived worker may still carry the context of a block that has ended.
    if _open.isdisjoint(entered):
        for block in _open.copy():
            if ids := block.whole_matches(fields) or block.partial_matches(fields):
                held.append((block, ids))

    def is_own(example: Mapping[str, Any]) -> bool:
        row = _comparable_fields(dict(_paths(example.items())))
        return any(_is_same(question, row) for question in asked) or any(
            block.repeats(ids, row) for block, ids in held
        )

    return is_own if held else None


def _comparable_fields(fields: Mapping[str, Any]) -> Question:
    return {key: comparable(value) for key, value in fields.items()}


def _paths(fields: Iterable[tuple[Any, Any]], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each field, and each value inside it under its dotted name."""
    for key, value in fields:
        yield f"{prefix}{key}", value
        if isinstance(value, Mapping | list):
            inner = value.items() if isinstance(value, Mapping) else enumerate(value)
            yield from _paths(inner, f"{prefix}{key}.")


def _is_same(question: Question, example: Question) -> bool:
    # An input may have fields that examples lack, or call all of its fields something else.
    if shared := question.keys() & example.keys():
        return all(question[key] == example[key] for key in shared)
    return not set(question.values()).isdisjoint(example.values())
