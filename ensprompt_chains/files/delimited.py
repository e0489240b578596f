"""CSV and TSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import MAX_CHARACTERS, InputError
from .header import HEAD_ROWS, extent, find_header, has_columns
from .quoting import is_quoted
from .source import open_bytes, read_lines
from .table import Row, Table


def _private_csv() -> Any:
    """A copy of the csv parser, whose field limit we can raise without changing the app's."""
    spec = find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_CHARACTERS)
    return module


_csv = _private_csv()


def read_delimited(path: Path, columns: Sequence[str], *, delimiters: str) -> Table:
    """Read with whichever delimiter fits the first lines best, the earliest on a tie."""
    lines = read_lines(path)
    first_lines = list(islice(lines, HEAD_ROWS))
    delimiter, quoted = max(
        [*((choice, True) for choice in delimiters), ("\t", False)],
        key=lambda way: _fit(first_lines, columns, way[0], quoted=way[1]),
    )
    if delimiter == "\t":
        with open_bytes(path) as file:
            quoted = is_quoted(file.read())

    rows = _parse(chain(first_lines, lines), delimiter, quoted=quoted, strict=True)
    head = list(islice(rows, HEAD_ROWS))
    start = find_header([cells for _, cells in head], columns)
    header, body = head[start], head[start + 1 :]
    # Some exporters end every row but the header with a delimiter.
    width = max(len(header[1]), min((len(cells) for _, cells in body if any(cells)), default=0))
    return Table(header[1], _aligned(chain(body, rows), header, width), "line")


def _fit(
    lines: list[str], columns: Sequence[str], delimiter: str, *, quoted: bool
) -> tuple[bool, bool, int]:
    """How well a way of splitting suits the lines, by names, then columns, then evenness."""
    head = [cells for _, cells in _parse(lines, delimiter, quoted=quoted, strict=False)]
    if not any(map(any, head)):
        raise InputError("There is no header. Name the columns on the first line.")
    header = head[find_header(head, columns)]
    uneven = sum(len(header) not in (len(cells), extent(cells)) for cells in head if any(cells))
    return has_columns(header, columns), len(header) > 1, -uneven


def _parse(lines: Iterable[str], delimiter: str, *, quoted: bool, strict: bool) -> Iterator[Row]:
    reader = _csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            yield line, list(map(str.strip, cells))
            line = reader.line_num + 1
    except _csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"A cell on line {line} is over {MAX_CHARACTERS:,} characters. "
                "Shorten it, or close its quote."
            ) from None
        raise InputError(
            f"A quote on line {line} is not closed at the end of its cell. Put the whole cell "
            'in quotes and double each quote inside it: "a ""quoted"" word".'
        ) from None


def _aligned(rows: Iterable[Row], header: Row, width: int) -> Iterator[Row]:
    """The rows, up to one whose cells may have slipped out from under their names."""
    header_line, names = header
    named = extent(names)
    for row in rows:
        line, cells = row
        overflows = len(cells) > len(names) and any(cells[named:])
        if overflows or (len(cells) > width and any(cells)):
            raise InputError(
                f"Line {line} has {len(cells)} cells, but the header on line {header_line} has "
                f"{len(names)}. Put quotes around text that holds the delimiter, or correct "
                "the header and delete any title above it."
            )
        yield row
