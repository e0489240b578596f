"""Keeps examples that a prompt could not show out of a pool."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from os import PathLike
from typing import Any, Self

from ensprompt_chains.errors import InputError
from ensprompt_chains.files import read_examples
from ensprompt_chains.files.columns import value_at
from ensprompt_chains.files.shapes import shape_of
from ensprompt_chains.selectors.fields import QueryFields, answer_keys, key_names, names_an_answer


@dataclass(frozen=True)
class RequiredFields:
    """The fields that a new example needs, judging by some that a selector already has."""

    known: frozenset[str] = frozenset()
    common: tuple[str, ...] = ()
    """In every example, and blank in at most half."""
    required: tuple[str, ...] = ()
    """The common fields that are an input or may be the answer."""

    @classmethod
    def of(cls, sample: Sequence[Mapping[str, Any]], input_keys: Sequence[str] | None) -> Self:
        if not sample:
            return cls()
        names = [key for key in sample[0] if isinstance(key, str)]
        names = [key for key in names if all(one.get(key) is not None for one in sample)]
        common = _mostly_filled(names, sample)
        named = [key for key in input_keys or () if key in names]
        inputs = QueryFields.of(dict.fromkeys(names), named, sample).keys
        needed = {*inputs, *answer_keys(common, inputs), *filter(names_an_answer, common)}
        known = frozenset(key for example in sample for key in example)
        return cls(known, tuple(common), tuple(key for key in common if key in needed))

    def check(self, example: Mapping[str, Any], also_required: Sequence[str] = ()) -> None:
        if not isinstance(example, Mapping):
            raise InputError(
                f"The example is a {type(example).__name__}. "
                'Give it as a dict, such as {"question": ..., "answer": ...}.'
            )
        for key in (*also_required, *self.common):
            if value_at(example, key) is not None:
                continue
            new = {str(one).casefold(): one for one in example if one not in self.known}
            if key not in example and (alike := get_close_matches(key.casefold(), new, 1, 0.8)):
                remedy = f"Rename {new[alike[0]]!r} to {key!r}."
            elif key in also_required or key in self.required:
                remedy = f"Its fields are {list(example)}; fill in {key!r}."
            else:
                continue
            raise InputError(f"The example has no value for {key!r}, and was not added. {remedy}")


def nearest_examples(search: Callable[[], list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """A sample from a vector store, which cannot list its examples."""
    try:
        return search()
    except Exception:  # Some fail until their first document; one that is down fails the add too.
        return []


def read_complete_examples(
    path: str | PathLike[str], input_keys: Sequence[str] | None
) -> list[dict[str, Any]]:
    """A file's rows, each of which must have the named inputs and an answer."""
    columns = key_names(input_keys or ())
    rows = read_examples(path, columns=columns)
    if shape_of(rows[0]):
        return rows
    candidates = answer_keys(list(rows[0]), QueryFields.of(rows[0], columns, rows).keys)
    # A column that is mostly blank is optional, unless no other can be the answer.
    answers = _mostly_filled(candidates, rows) or candidates
    if answers and any(_is_blank(row[answers[0]]) for row in rows):
        try:
            read_examples(path, columns=[*columns, answers[0]])  # Only the reader knows the lines.
        except InputError as error:
            raise InputError(
                f"{error} If {answers[0]!r} is optional, build the selector from read_examples()."
            ) from None
    return rows


def _mostly_filled(keys: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return [key for key in keys if 2 * sum(_is_blank(row[key]) for row in rows) <= len(rows)]


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and not value
