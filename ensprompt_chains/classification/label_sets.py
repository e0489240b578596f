"""Targets that are sets of labels: lists, or texts such as `anger; fear`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from ensprompt_chains.answers.label_sets import SEPARATORS
from ensprompt_chains.classification.separators import separator_in, split
from ensprompt_chains.errors import InputError


class LabelSet(str):
    """Labels as the text of their sorted JSON list, which counts and sorts as one label does."""

    #: Each label's value as the example gives it, by its text.
    values: dict[str, Any]

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        by_text = {str(value).strip(): value for value in values}
        texts = sorted(by_text)
        self = cls(json.dumps(texts))
        self.values = {text: by_text[text] for text in texts}
        return self


def members(label: str) -> list[str]:
    """The labels of a set, or else the label itself."""
    return list(label.values) if isinstance(label, LabelSet) else [label]


def is_label(value: Any) -> bool:
    is_collection = isinstance(value, list | tuple | set | frozenset | Mapping)
    is_missing = value is None or value != value  # NaN is unequal to itself.
    return not (is_collection or is_missing) and bool(str(value).strip())


def read_label_set(value: Any, separator: str | None, where: str) -> LabelSet:
    values = _as_list(value)
    if values is None:
        values = split(value, separator) if isinstance(value, str) else [value]
    if not all(map(is_label, values)):
        raise InputError(
            f"{where} is {value!r:.60}. Give it a list of labels, each a text or a number."
        )
    return LabelSet.of(values)


def are_label_sets(targets: Sequence[Any], column: str) -> bool:
    if any(_as_list(one) is not None for one in targets):
        return True
    return separator_in(_plain_texts(targets), column) is not None


def separator_of(targets: Sequence[Any], column: str) -> str | None:
    """What joins the labels of targets that are known to be sets."""
    texts = _plain_texts(targets)
    used = (one for one in SEPARATORS if any(one in text for text in texts))
    return separator_in(texts, column) or next(used, None)


def separator_to_keep(targets: Sequence[Any], column: str) -> str | None:
    """For targets given later: the one that these use, or else one that none of them holds."""
    listed = {str(label) for one in targets for label in _as_list(one) or ()}
    free = (one for one in SEPARATORS if not any(one in label for label in listed))
    return separator_of(targets, column) or next(free, None)


def _plain_texts(targets: Sequence[Any]) -> list[str]:
    """The texts that are not JSON lists."""
    return [one for one in targets if isinstance(one, str) and _as_list(one) is None]


def _as_list(value: Any) -> list[Any] | None:
    """The items of a collection, of an array, or of JSON in a CSV cell."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError):
            value = json.loads(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | set | frozenset) else None
