"""Which fields of an example, and of an input, make the text to match on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ensprompt_chains.errors import InputError, check_text

_REASON_WORDS = {"explanation", "rationale", "reasoning"}
_ANSWER_WORDS = _REASON_WORDS | {
    "a", "answer", "answers", "category", "class", "completion", "expected", "gold", "intent",
    "label", "labels", "output", "reference", "reply", "response", "result", "sentiment",
    "solution", "target", "translation",
}  # fmt: skip
_ID_NAMES = frozenset({"id", "idx", "index", "uuid"})


def names_an_answer(key: str) -> bool:
    """Whether a field such as `answer` or `gold_label` holds what the model should write."""
    name = key.casefold()
    return name in _ANSWER_WORDS or name.rpartition("_")[2] in _ANSWER_WORDS - {"a"}


def as_text(value: object) -> str:
    """A field's value as text to match on."""
    if isinstance(value, list | tuple):
        return " ".join(map(as_text, value))
    return str(value)


def field_of(example: Mapping[str, Any], key: str, position: int) -> Any:
    """An example's value for a key, or an error that names both."""
    value = example.get(key)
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
    def of(cls, first: Mapping[str, Any], input_keys: Sequence[str] | None) -> Self:
        """The named fields, or else a guess from the first example that leaves out its answer."""
        if input_keys:
            return cls((input_keys,) if isinstance(input_keys, str) else tuple(input_keys))
        names = [key for key in first if key.casefold() not in _ID_NAMES] or list(first)
        keys = [key for key in names if not names_an_answer(key)]
        if not keys or all(key in keys or key.casefold() in _REASON_WORDS for key in names):
            keys = (keys or names)[:1]  # Any later field may be the answer.
        return cls(tuple(keys), tuple(key for key in first if key not in keys))

    def example_text(self, example: Mapping[str, Any], position: int) -> str:
        return "\n".join([as_text(field_of(example, key, position)) for key in self.keys])

    def query_text(self, inputs: Mapping[str, Any]) -> str:
        present = [key for key in self.keys if inputs.get(key) is not None]
        if len(present) == len(self.keys) or (present and self.others is not None):
            return _within_limit("\n".join([as_text(inputs[key]) for key in present]))
        # Prompts often call the input one thing in the examples and another in the suffix.
        if self.others is not None and (text := input_text(inputs, self.others)) is not None:
            return _within_limit(text)
        raise InputError(
            f"The selector matches on {list(self.keys)}, but the input has values for "
            f"{[key for key, value in inputs.items() if value is not None]}. "
            "Pass those fields, or set input_keys to the ones that you have."
        )


def _within_limit(query: str) -> str:
    check_text(len(query), "The input")
    return query
