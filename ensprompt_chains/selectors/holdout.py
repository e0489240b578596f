"""Keeps a test item out of its own examples."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from ensprompt_chains.selectors.fields import as_text

Question = dict[str, str]


class _HeldOut(NamedTuple):
    keys: Sequence[str]
    questions: list[Question]


_held_out: ContextVar[_HeldOut | None] = ContextVar("held_out", default=None)


@contextmanager
def hold_out(keys: Sequence[str], items: Iterable[Mapping[str, Any]] = ()) -> Iterator[None]:
    """Within this block, no input gets an example that equals it on these fields.

    In an app an exact match is the best example there is; in an evaluation it is the answer.
    Give the `items` being asked if a chain may edit them before they reach the selector. An
    input that is none of them as it stands is then kept from them all.
    """
    token = _held_out.set(_HeldOut(keys, [_question(item, keys) for item in items]))
    try:
        yield
    finally:
        _held_out.reset(token)


def comparable(value: object) -> str:
    """A value without the differences of case, spacing and Unicode form that hide a duplicate."""
    return " ".join(unicodedata.normalize("NFKC", as_text(value)).casefold().split())


def own_row(inputs: Mapping[str, Any]) -> Callable[[Mapping[str, Any]], bool] | None:
    """A test for the input's own row and its duplicates, or None outside `hold_out`."""
    held = _held_out.get()
    if held is None:
        return None
    if held.questions:
        texts = set(map(comparable, inputs.values()))
        asked = [one for one in held.questions if texts.issuperset(one.values())] or held.questions
    else:
        asked = [_question(inputs, held.keys) or _question(inputs, inputs)]

    def is_own(example: Mapping[str, Any]) -> bool:
        fields = _question(example, example)
        return any(_is_same(question, fields) for question in asked)

    return is_own


def _question(inputs: Mapping[str, Any], keys: Iterable[str]) -> Question:
    return {key: comparable(inputs[key]) for key in keys if key in inputs}


def _is_same(question: Question, example: Question) -> bool:
    # An input may have fields that examples lack, or call all of its fields something else.
    if shared := question.keys() & example.keys():
        return all(question[key] == example[key] for key in shared)
    return not set(question.values()).isdisjoint(example.values())
