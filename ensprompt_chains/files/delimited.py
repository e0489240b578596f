"""CSV and TSV."""

import csv
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import MAX_CHARACTERS, InputError
from .columns import HEAD_ROWS, extent, find_header, has_columns
from .source import open_bytes, read_lines
from .table import Row, Table

# A whole cell in quotes, or else a stray quote with the rest of its cell.
_QUOTE = re.compile(rb'"(?:(?<![^\t\n]")(?P<cell>(?:[^"]++|"")*+)"(?![^\t\n])|[^\t\n]*)')
_TABBED_LINE = re.compile(rb"^[^\t\n]*+\t.*", re.MULTILINE)
_FIRST_LINE = re.compile(rb".+")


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
            quoted = _is_quoted(file.read())

    rows = _parse(chain(first_lines, lines), delimiter, quoted=quoted, strict=True)
    head = list(islice(rows, HEAD_ROWS))
    start = find_header([cells for _, cells in head], columns)
    header, body = head[start], head[start + 1 :]
    # Some exporters end every row but the header with a delimiter.
    width = max(len(header[1]), min((len(cells) for _, cells in body if any(cells)), default=0))
    return Table(header[1], _aligned(chain(body, rows), header, width), "line", is_all_text=True)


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


def _is_quoted(content: bytes) -> bool:
    """Whether the quotes in a TSV file wrap cells, as spreadsheets write them, or are just text.

    Raises if the two readings differ in rows and both fit.
    """
    content = content.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    header = _TABBED_LINE.search(content) or _FIRST_LINE.search(content)
    if not header or b'"' not in content:
        return False
    tabs = header[0].count(b"\t")

    seen: Counter[str] = Counter()
    doubtful_at = None
    for quote in _QUOTE.finditer(content):
        cell = quote["cell"]
        if cell is None:
            seen["stray"] += 1
        elif header.start() <= quote.start() < header.end():
            return True
        elif b"\n" in cell or b"\t" in cell:
            if not _could_be_rows(quote, tabs):
                return True
            doubtful_at = doubtful_at or quote.end()
        elif not cell or b'""' in cell:
            seen["escaped"] += 1
        else:
            seen["wrapped"] += 1
            seen["needless"] += b"," not in cell
            seen["commas"] += cell.count(b",")

    if seen["stray"] > seen["escaped"]:
        return False
    if seen["escaped"] and not (doubtful_at and seen["stray"]):
        return True
    if doubtful_at:
        line = content.count(b"\n", 0, doubtful_at) + 1
        raise InputError(
            f"The quote on line {line} may be text, or may close a cell that holds tabs or line "
            "breaks. Save the file as CSV or JSONL, where quotes have one meaning."
        )
    # Excel also wraps a cell for its commas, but then it wraps every such cell and no other.
    return not seen["needless"] and seen["commas"] == content.count(b",")


def _could_be_rows(quote: re.Match[bytes], tabs: int) -> bool:
    """Whether the lines that a quoted cell touches also make sense with the quotes as text."""
    content = quote.string
    start = content.rfind(b"\n", 0, quote.start()) + 1
    end = content.find(b"\n", quote.end())
    counts = [line.count(b"\t") for line in content[start : end if end > 0 else None].split(b"\n")]
    if counts[0] == counts[-1] == tabs:
        return True
    return b"\t" in quote["cell"] and 0 < counts[0] <= tabs and 0 < counts[-1] <= tabs
