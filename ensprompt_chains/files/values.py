"""A value at the top of a file's row is text. Inside a list or an object it keeps its JSON type."""

import ast
import json
import math
import warnings
from collections import Counter
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from ..errors import InputError, check_text

MAX_DEPTH = 32


class _Number(str):
    """A JSON number as it was spelled, so that 1.10 can stay 1.10 at the top of a row."""


def well_formed(text: str) -> str:
    """The text with U+FFFD for half of a surrogate pair, which no model or tokenizer accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = {well_formed(key).strip(): value for key, value in pairs}
    if len(record) < len(pairs):
        [(key, _)] = Counter(well_formed(key).strip() for key, _ in pairs).most_common(1)
        raise ValueError(f"An object has the key {key!r} twice")
    return record


# NaN, which is how pandas spells a gap, becomes a float and then "" or null.
decode = json.JSONDecoder(parse_int=_Number, parse_float=_Number, object_pairs_hook=_object).decode


def as_cell(value: Any) -> Any:
    """A value as a person would type it, or else a list or an object of JSON values."""
    match value:
        case str():
            # The first line of indented text, such as code, keeps its place among the others.
            text = well_formed(value).strip("\r\n").rstrip().replace("\r\n", "\n")
            return text if "\n" in text else text.lstrip()
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float():
            return "" if value != value else repr(value).removesuffix(".0")
        case datetime() if value.time() == time.min and not value.tzinfo:
            return str(value.date())
        case bytes():
            return as_cell(value.decode("utf-8-sig"))
        case list() | tuple() | dict():
            return _as_json(value, depth=1)
        case _:
            return str(value)


def _as_json(value: Any, depth: int) -> Any:
    match value:
        case list() | tuple() | dict() if depth > MAX_DEPTH:
            raise InputError(f"A value is nested over {MAX_DEPTH} levels deep. Flatten it.")
        case list() | tuple():
            return [_as_json(item, depth + 1) for item in value]
        case dict():
            return {str(key): _as_json(item, depth + 1) for key, item in value.items()}
        case _Number() | Decimal():
            with suppress(ValueError):
                return int(str(value))
            return _as_json(float(value), depth)
        case str():
            check_text(len(value), "A value")
            return well_formed(value)
        case float():
            return value if math.isfinite(value) else None
        case int() | None:
            return value
        case _:
            return as_cell(value)


def written_in(cell: str) -> list[Any] | dict[str, Any] | None:
    """The list or object that a cell spells as JSON, or as Python, which is what pandas writes."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None
    for parse in (decode, _python_literal):
        try:
            value = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return as_cell(value) if isinstance(value, list | dict) else None
    return None


def _python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(text)
    # NumPy writes ['a' 'b'], which Python would read as ['ab'].
    return value if repr(value) == text else None
