"""JSON and JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from .source import read_lines
from .table import Row, Table, check_key_count, in_row
from .values import as_cell, decode


def read_json(path: Path, columns: Sequence[str]) -> Table:
    """Read a list of objects, or an object with one such list."""
    try:
        document = decode("".join(read_lines(path)))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        # `datasets` and Spark write JSON Lines under the name .json.
        if isinstance(error, json.JSONDecodeError) and _is_json_lines(error):
            return read_json_lines(path, columns)
        raise InputError(f"The JSON is not valid: {error}. Correct it there.") from None

    if isinstance(document, dict):
        lists = [key for key, value in document.items() if _holds_objects(value)]
        if len(lists) > 1:
            raise InputError(
                f"There are several lists of objects: {', '.join(lists)}. Keep one in each file."
            )
        document = document[lists[0]] if lists else None
    if not isinstance(document, list):
        raise InputError('There is no list of objects. Write [{"text": "...", "label": "..."}].')
    return _tabulate(enumerate(document, 1), "item")


def read_json_lines(path: Path, columns: Sequence[str]) -> Table:
    """Read one object from each line."""
    return _tabulate(_decode_lines(path), "line")


def _is_json_lines(error: json.JSONDecodeError) -> bool:
    """Whether the file is blank, or goes on after a first line that is whole."""
    if not error.doc.strip():
        return True
    return error.msg == "Extra data" and "\n" not in error.doc[: error.pos].strip()


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _decode_lines(path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(read_lines(path), 1):
        if line.isspace():
            continue
        try:
            yield number, decode(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"Line {number} is not valid JSON: {getattr(error, 'msg', error)}. "
                "Write one whole object on each line, or name a file with one list .json."
            ) from None


def _tabulate(records: Iterable[tuple[int, Any]], unit: str) -> Table:
    keys: dict[str, None] = {}
    rows: list[Row] = []
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f"{unit.capitalize()} {number} is not an object. "
                'Write each example as {"text": "...", "label": "..."}.'
            )
        keys.update(dict.fromkeys(record))
        check_key_count(len(keys), unit, number)
        try:
            rows.append((number, [as_cell(record.get(key)) for key in keys]))
        except InputError as error:
            raise in_row(error, unit, number) from None
    if not keys:
        raise InputError("There are no examples. Add some.")
    return Table(list(keys), rows, unit)
