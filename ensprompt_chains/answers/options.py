"""The options of a multiple-choice question that come with its input."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from ..errors import InputError


def option_texts(options: Any) -> tuple[str, ...]:
    """From a list, `{"A": ..., "B": ...}`, or ARC's and CommonsenseQA's forms with a `text`."""
    listed = (
        options.get("text", list(options.values())) if isinstance(options, Mapping) else options
    )
    if not isinstance(listed, list | tuple) or not 0 < len(listed) <= len(ascii_uppercase):
        raise InputError(f"The options are {options!r:.80}. Give a list of 1 to 26 texts.")
    return tuple(str(one.get("text", one) if isinstance(one, Mapping) else one) for one in listed)


def lettered(options: Any) -> str:
    """One line an option, as in `B. elm`."""
    return "\n".join(map("{}. {}".format, ascii_uppercase, option_texts(options)))
