"""Typed values from JSON, Parquet and xlsx, as text."""

from datetime import datetime, time
from typing import Any


def as_text(value: Any) -> Any:
    """A value as a person would type it. Lists and dicts keep their shape, with text inside."""
    match value:
        case str():
            # The first line of indented text, such as code, keeps its place among the others.
            text = value.strip("\r\n").rstrip().replace("\r\n", "\n")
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
            return as_text(value.decode("utf-8-sig"))
        case list() | tuple():
            return [as_text(item) for item in value]
        case dict():
            return {key: as_text(item) for key, item in value.items()}
        case _:
            return str(value)
