"""Read the answer of each kind."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, get_args

from ..errors import InputError, unknown
from .choices import Options
from .dates import find_dates
from .labels import YES_NO, Vocabulary
from .numbers import find_numbers
from .reply import Finder, own_part
from .verdict import verdict

AnswerKind = Literal["choice", "number", "yes_no", "date", "label", "text"]


def extract_answer(text: str, kind: AnswerKind, choices: Sequence[str] | None = None) -> str | None:
    """The answer that a reply gives, in canonical form, or None if it gives none.

    `choices` are the labels of a `label` answer, or the option texts of a `choice`, in order.
    """
    if kind not in get_args(AnswerKind):
        raise unknown("kind of answer", kind, get_args(AnswerKind))
    if not isinstance(text, str):
        raise InputError(
            f"The reply must be a string, not {type(text).__name__}. For a message, pass its .text."
        )
    listed = () if choices is None else tuple(choices)
    if isinstance(choices, str) or not all(isinstance(choice, str) for choice in listed):
        raise InputError('choices must be a list of strings, such as ["valid", "invalid"].')

    reply = own_part(text)
    if kind == "text":
        return reply or None
    find, verbatim = _reader(kind, listed)
    return (
        verbatim.get(text)
        or verbatim.get(reply)
        or verdict(reply, find, closed=kind not in ("number", "date"))
    )


@lru_cache(maxsize=256)
def _reader(kind: AnswerKind, choices: tuple[str, ...]) -> tuple[Finder, dict[str, str]]:
    """How to find a kind of answer, and the replies that are an answer just as they stand."""
    if kind == "choice":
        options = Options(choices)
        return options.find, options.by_text
    if kind == "label":
        if not choices:
            raise InputError("Reading a label needs the labels. Pass them as choices=[...].")
        labels = {label: label for label in choices}
        return Vocabulary(labels).find, labels
    return {"number": find_numbers, "date": find_dates, "yes_no": YES_NO.find}[kind], {}
