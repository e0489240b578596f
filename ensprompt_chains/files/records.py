"""JSON and JSON Lines."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from .source import read_lines
from .table import Row, Table, as_text, well_formed

# Every row gets every key, so keys that differ from row to row would cost rows squared.
MAX_KEYS = 1_000


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = {well_formed(key).strip(): value for key, value in pairs}
    if len(record) < len(pairs):
        [(key, _)] = Counter(well_formed(key).strip() for key, _ in pairs).most_common(1)
        raise ValueError(f"An object has the key {key!r} twice")
    return record


# Numbers keep their spelling. NaN, which is how pandas spells a gap, becomes a float and then "".
_decode = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_object).decode


def read_json(path: Path, columns: Sequence[str]) -> Table:
    """Read a list of objects, or an object with one such list."""
    try:
        document = _decode("".join(read_lines(path)))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        # `datasets` and Spark write JSON Lines under the name .json.
        if isinstance(error, json.JSONDecodeError) and _follows_whole_line(error):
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


def _follows_whole_line(error: json.JSONDecodeError) -> bool:
    return error.msg == "Extra data" and "\n" not in error.doc[: error.pos].strip()


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _decode_lines(path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(read_lines(path), 1):
        if line.isspace():
            continue
        try:
            yield number, _decode(line)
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
        if len(keys) > MAX_KEYS:
            raise InputError(
                f"There are over {MAX_KEYS:,} keys by {unit} {number}. "
                "Use the same keys in every object."
            )
        rows.append((number, [as_text(record.get(key)) for key in keys]))
    if not keys:
        raise InputError("There are no examples. Add some.")
    return Table(list(keys), rows, unit)
