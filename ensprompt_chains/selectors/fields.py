"""Which fields of an example, and of an input, make the text to match on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from ensprompt_chains.errors import InputError, check_text
from ensprompt_chains.files.columns import value_at
from ensprompt_chains.files.shapes import shape_of

_REASON_WORDS = {"explanation", "rationale", "reasoning"}
_ANSWER_WORDS = _REASON_WORDS | {
    "a", "answer", "answers", "category", "class", "completion", "expected", "gold", "intent",
    "label", "labels", "output", "reference", "reply", "response", "result", "sentiment",
    "solution", "target", "translation",
}  # fmt: skip
_ID_NAMES = frozenset({"id", "idx", "index", "uuid"})
_PLAINEST_ANSWER_WORDS = {"answer", "label", "output", "target"}

SAMPLE_SIZE = 500
"""How many examples the roles of the fields are inferred from."""


def names_an_answer(key: str) -> bool:
    """Whether a field such as `answer` or `gold_label` holds what the model should write."""
    name = key.casefold()
    return name in _ANSWER_WORDS or name.rpartition("_")[2] in _ANSWER_WORDS - {"a"}


def answer_keys(names: Sequence[str], input_keys: Sequence[str]) -> list[str]:
    """The fields that may hold the answer, likeliest first: any named like one, or else all."""
    others = [
        key
        for key in names
        if key not in input_keys and not _is_id(key) and key.casefold() not in _REASON_WORDS
    ]
    named = [key for key in others if names_an_answer(key)]
    return sorted(named, key=lambda key: key.casefold() not in _PLAINEST_ANSWER_WORDS) or others


def _is_id(key: str) -> bool:
    # Vector stores add a "pk", or fields that start with an underscore.
    return key.casefold() in {*_ID_NAMES, "pk"} or key.startswith("_")


def key_names(keys: Sequence[str]) -> tuple[str, ...]:
    """Field names as a tuple. A bare string is one name."""
    return (keys,) if isinstance(keys, str) else tuple(keys)


def as_text(value: object) -> str:
    """A field's value as text to match on."""
    if isinstance(value, list | tuple):
        return " ".join(map(as_text, value))
    return str(value)


def field_of(example: Mapping[str, Any], key: str, position: int) -> Any:
    """An example's value for a key, or an error that names both."""
    value = value_at(example, key)
    if value is None:
        shown = repr(dict(example))
        raise InputError(
            f"Example {position} has no value for {key!r}: "
            f"{shown if len(shown) <= 200 else shown[:200] + '...'}. Fill it in or remove it."
        )
    return value


def input_text(inputs: Mapping[str, Any], ignore: Iterable[str] = ()) -> str | None:
    """The text of an input whose keys nobody named: no answers, and no chat history."""
    values = [
        str(inputs[key])
        for key in sorted(inputs.keys() - ignore)
        if isinstance(inputs[key], str | int | float) and not names_an_answer(key)
    ]
    return "\n".join(values) if values else None


@dataclass(frozen=True)
class QueryFields:
    """The fields that a selector matches on. `others` is set only when they were inferred."""

    keys: tuple[str, ...]
    others: tuple[str, ...] | None = None

    @classmethod
    def of(
        cls,
        first: Mapping[str, Any],
        input_keys: Sequence[str] | None,
        examples: Iterable[Mapping[str, Any]] = (),
    ) -> Self:
        """The named fields, or else a guess from the examples that leaves out their answers."""
        if input_keys:
            return cls(key_names(input_keys))
        if shape := shape_of(first):
            others = [key for key in first if key in shape.fields or key.startswith("output")]
            return cls(shape.inputs, tuple(key for key in others if key not in shape.inputs))
        names = [key for key in first if key.casefold() not in _ID_NAMES] or list(first)
        keys = [key for key in names if not names_an_answer(key)]
        if not keys or all(key in keys or key.casefold() in _REASON_WORDS for key in names):
            keys = _first_input(keys or names, examples)  # Any other field may be the answer.
        return cls(tuple(keys), tuple(key for key in first if key not in keys))

    def example_text(self, example: Mapping[str, Any], position: int) -> str:
        return "\n".join([as_text(field_of(example, key, position)) for key in self.keys])

    def query_text(self, inputs: Mapping[str, Any]) -> str:
        present = [one for key in self.keys if (one := value_at(inputs, key)) is not None]
        if len(present) == len(self.keys) or (present and self.others is not None):
            return _within_limit("\n".join(map(as_text, present)))
        # Prompts often call the input one thing in the examples and another in the suffix.
        if self.others is not None and (text := input_text(inputs, self.others)) is not None:
            return _within_limit(text)
        raise InputError(
            f"The selector matches on {list(self.keys)}, but the input has values for "
            f"{[key for key, value in inputs.items() if value is not None]}. "
            "Pass those fields, or set input_keys to the ones that you have."
        )


def _first_input(keys: list[str], examples: Iterable[Mapping[str, Any]]) -> list[str]:
    """The first field, unless it holds a few short labels and a later one holds distinct texts."""
    sample = list(islice(examples, SAMPLE_SIZE)) if len(keys) > 1 else []

    def distinct(key: str) -> set[str]:
        return {as_text(example.get(key)) for example in sample}

    def is_label(values: set[str]) -> bool:
        return 2 * len(values) <= len(sample) and all(len(one.split()) <= 3 for one in values)

    def is_text(values: set[str]) -> bool:
        return 2 * sum(len(one.split()) > 1 for one in values) > len(sample)

    if sample and is_label(distinct(keys[0])):
        keys = [key for key in keys if is_text(distinct(key))] or keys
    return keys[:1]


def _within_limit(query: str) -> str:
    check_text(len(query), "The input")
    return query
