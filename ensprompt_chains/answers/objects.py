"""Answers that are JSON: objects and tool calls."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..files.messages import tool_calls_in
from .cleaning import Reply, first_code_block

_OPENING = re.compile(r"""\{|\[(?=\s*+[\[\]{"'])|\A\[""")
_BETWEEN_CALLS = re.compile(r"(?:[\s,;]|</?tool_call>|```(?:json)?)*+(?=[{\[])")


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_decode_from = json.JSONDecoder(parse_constant=_no_constant).raw_decode


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    return dict(value) if isinstance(value, Mapping) else str(value)


def to_json(value: Any, *, sort_keys: bool = False) -> str:
    """JSON on one line, as a prompt shows it."""
    return json.dumps(value, ensure_ascii=False, sort_keys=sort_keys, default=_plain)


def json_values(text: str) -> Iterator[Any]:
    """The JSON that a reply first opens, and any right after it. Raises where that is invalid.

    A valid object inside an invalid one is no answer, so nothing is searched for twice.
    """
    block = first_code_block(Reply(text))
    if block and _OPENING.match(block.code.text) and not _OPENING.match(text):
        text = block.code.text + block.after
    opening = _OPENING.search(text)
    start = opening.start() if opening else None
    while start is not None:
        value, end = _decode_from(text, start)
        yield value
        gap = _BETWEEN_CALLS.match(text, end)
        start = gap.end() if gap else None


def read_object(given: Any) -> str | None:
    """The canonical JSON of an object or a list, or of the one in a text."""
    try:
        value = next(json_values(given.strip()), None) if isinstance(given, str) else given
        value = json.loads(to_json(value))
        return to_json(value, sort_keys=True) if isinstance(value, dict | list) else None
    except (ValueError, TypeError, RecursionError):
        return None


def read_tool_calls(given: Any) -> str | None:
    """The canonical JSON of some calls, or of those in a text. Text without JSON calls nothing."""
    try:
        values = list(json_values(given.strip())) if isinstance(given, str) else [given]
    except (ValueError, RecursionError):
        return None
    lists = list(map(tool_calls_in, values))
    if None in lists:
        return None
    return read_object([call for calls in lists for call in calls or ()])


def comparable_json(value: Any) -> Any:
    """A form in which 3 is 3.0 but not true or "3", and a null field is an absent one."""
    match value:
        case dict():
            return frozenset(
                (key, comparable_json(one)) for key, one in value.items() if one is not None
            )
        case list():
            return ("list", *map(comparable_json, value))
        case bool():
            return ("bool", value)
        case _:
            return value
