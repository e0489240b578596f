"""The kinds of answer: how each is parsed, asked for and compared with its target."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from ..errors import InputError, unknown
from .cleaning import clean_reply
from .final_answer import final_answer
from .labels import LabelFinder, OptionFinder
from .numbers import find_dates, find_numbers

AnswerKind = Literal["choice", "number", "yes_no", "date", "label", "text"]

_MAX_LISTED_LABELS = 30
_YES_NO = LabelFinder({"yes": "yes", "true": "yes", "no": "no", "false": "no"})
_options = lru_cache(maxsize=256)(OptionFinder)
_labels = lru_cache(maxsize=256)(lambda labels: LabelFinder({label: label for label in labels}))


def _same_prose(answer: Any, target: Any) -> bool:
    """Equal apart from case, spacing, Unicode form and a final full stop."""
    texts = (unicodedata.normalize("NFKC", str(one)).casefold() for one in (answer, target))
    return answer is not None and len({" ".join(t.split()).removesuffix(".") for t in texts}) == 1


class Kind(NamedTuple):
    #: From a reply and the choices to a canonical answer, or None.
    parse: Callable[[str, tuple[str, ...]], Any]
    #: From the labels to the words that complete "Read the input and ...".
    instruction: Callable[[Sequence[str]], str]
    #: Whether an answer is right, given its target.
    matches: Callable[[Any, Any], bool] = _same_prose


def _parse_choice(text: str, options: tuple[str, ...]) -> str | None:
    finder, reply = _options(options), clean_reply(text)
    verbatim = finder.by_text.get(text) or finder.by_text.get(reply)
    return verbatim or final_answer(reply, finder.find, closed=True)


def _parse_label(text: str, labels: tuple[str, ...]) -> str | None:
    if not labels:
        raise InputError("Reading a label needs the labels. Pass them as choices=[...].")
    reply = text if text in labels else clean_reply(text)
    verbatim = reply if reply in labels else None
    return verbatim or final_answer(reply, _labels(labels).find, closed=True)


def _ask_for_label(labels: Sequence[str]) -> str:
    listed = len(labels) <= _MAX_LISTED_LABELS
    return f"answer with one of: {', '.join(labels)}" if listed else "answer with its label"


ANSWER_KINDS: dict[AnswerKind, Kind] = {
    "choice": Kind(_parse_choice, lambda _: "answer with the letter of the correct option"),
    "number": Kind(
        lambda text, _: final_answer(clean_reply(text), find_numbers, closed=False),
        lambda _: "answer with a number",
    ),
    "yes_no": Kind(
        lambda text, _: final_answer(clean_reply(text), _YES_NO.find, closed=True),
        lambda labels: f"answer {' or '.join(labels or ('yes', 'no'))}",
    ),
    "date": Kind(
        lambda text, _: final_answer(clean_reply(text), find_dates, closed=False),
        lambda _: "answer with a date",
    ),
    "label": Kind(_parse_label, _ask_for_label),
    "text": Kind(lambda text, _: clean_reply(text) or None, lambda _: "give your answer"),
}


def extract_answer(text: str, kind: AnswerKind, choices: Sequence[str] | None = None) -> str | None:
    """The answer that a reply gives, in canonical form, or None if it gives none.

    `choices` are the labels of a `label` answer, or the option texts of a `choice`, in order.
    """
    if kind not in tuple(ANSWER_KINDS):
        raise unknown("kind of answer", kind, ANSWER_KINDS)
    if not isinstance(text, str):
        raise InputError(
            f"The reply must be a string, not {type(text).__name__}. For a message, pass its .text."
        )
    listed = () if choices is None else tuple(choices)
    if isinstance(choices, str) or not all(isinstance(choice, str) for choice in listed):
        raise InputError('choices must be a list of strings, such as ["valid", "invalid"].')
    answer: str | None = ANSWER_KINDS[kind].parse(text, listed)
    return answer
