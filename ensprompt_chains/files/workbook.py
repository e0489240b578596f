"""Excel workbooks, with each cell as its number format shows it."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import date, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import cache, partial
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from ..errors import InputError, require
from .columns import HEAD_ROWS, extent, find_header, has_columns
from .source import check_size, open_bytes
from .table import Table
from .values import as_cell

# Excel shows dates under these in the reader's locale, so the file does not say how they look.
_LOCALE_DATES = ("General", "mm-dd-yy", "m/d/yy h:mm")
_LITERAL = r'"[^"]*"|\[[^\]]*\]|[\\_*].'
_AFFIX = rf'(?:{_LITERAL}|[^#0?/@"\[\\_*A-Za-z])*+'
_NUMBER = re.compile(rf"({_AFFIX})([#0,]*[#0])(?:\.(0*)(#*))?(?!,)({_AFFIX})")
_DATE_PART = re.compile(rf"{_LITERAL}|am/pm|y+|m+|d+|h+|s+", re.IGNORECASE)
_STRFTIME = {
    "yy": "%y",
    "yyyy": "%Y",
    "mm": "%m",
    "mmm": "%b",
    "mmmm": "%B",
    "dd": "%d",
    "ddd": "%a",
    "dddd": "%A",
    "ss": "%S",
    "am/pm": "%p",
}


def read_workbook(path: Path, columns: Sequence[str]) -> Table:
    """Read the only sheet with data or, of several, the only one with the columns."""
    require("eval", "openpyxl")
    try:
        with open_bytes(path) as file:
            sheets = _read_sheets(file)
    except InputError:
        raise
    except (BadZipFile, KeyError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"This is not a readable workbook ({error}). Save it as xlsx, without a password."
        ) from None

    tables = {name: _tabulate(rows, columns) for name, rows in sheets.items() if rows}
    if not tables:
        raise InputError("Every sheet is empty. Add a header and some examples.")
    fitting = [name for name, table in tables.items() if _fits(table.header, columns)]
    chosen, *rivals = fitting or tables
    if rivals:
        listed = "; ".join(
            f"{name!r} ({', '.join(filter(None, tables[name].header))})"
            for name in (chosen, *rivals)
        )
        raise InputError(
            f"Several sheets have data: {listed}. Name the columns that only one of them has, "
            "or save that sheet as a file of its own."
        )
    if others := [name for name in tables if name != chosen]:
        warnings.warn(
            f"{path}: read the sheet {chosen!r} and not {', '.join(map(repr, others))}.",
            stacklevel=3,
        )
    return tables[chosen]


def _fits(header: list[str], columns: Sequence[str]) -> bool:
    # With no names to go by, a sheet of one column is taken for notes.
    return has_columns(header, columns) if columns else sum(map(bool, header)) > 1


def _read_sheets(file: IO[bytes]) -> dict[str, dict[int, list[str]]]:
    """Each sheet's rows that are not blank, by their numbers."""
    from openpyxl import load_workbook

    with ZipFile(file) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        # XlsxWriter stores 0 as the result of every formula, and asks Excel to compute them.
        uncomputed = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")

    with ExitStack() as stack:

        @cache
        def book(*, data_only: bool) -> Any:
            opened = load_workbook(file, read_only=True, data_only=data_only)
            return stack.enter_context(closing(opened))

        def cells_of(name: str, *, data_only: bool) -> Iterator[Any]:
            sheet = book(data_only=data_only)[name]
            sheet.reset_dimensions()  # Some writers state too small a size, which cuts rows off.
            yield from sheet.rows

        return {
            sheet.title: _read_rows(partial(cells_of, sheet.title), uncomputed=uncomputed)
            for sheet in book(data_only=False).worksheets
        }


def _read_rows(cells_of: Callable[..., Iterator[Any]], *, uncomputed: bool) -> dict[int, list[str]]:
    # openpyxl gives either formulas or their results, so a sheet with formulas is read twice.
    results, rows = enumerate(cells_of(data_only=True), 1), {}
    for number, cells in enumerate(cells_of(data_only=False), 1):
        if formulas := [i for i, cell in enumerate(cells) if cell.data_type == "f"]:
            cells = next(row for at, row in results if at == number)
            for i in formulas:
                _check_result(cells[i], uncomputed=uncomputed)
        shown = [_display(cell.value, cell.number_format) for cell in cells]
        if any(shown):
            rows[number] = shown[: extent(shown)]
    return rows


def _check_result(cell: Any, *, uncomputed: bool) -> None:
    if cell.data_type == "n" and (cell.value is None or (uncomputed and cell.value == 0)):
        raise InputError(
            f"The formula in {cell.parent.title}!{cell.coordinate} has no stored result. "
            "Open the workbook in a spreadsheet program and save it."
        )


def _tabulate(rows: dict[int, list[str]], columns: Sequence[str]) -> Table:
    width = max(map(len, rows.values()))
    numbers = range(min(rows), min(rows) + HEAD_ROWS)
    head = [[*rows.get(number, []), *[""] * width][:width] for number in numbers]
    start = find_header(head, columns)
    body = [row for row in rows.items() if row[0] > numbers[start]]
    return Table(head[start], body, "row", is_all_text=True)


def _display(value: Any, number_format: str | None) -> str:
    """The cell's text, or its plain value under a format that is not known here."""
    sections = (number_format or "General").split(";")
    shown = None
    if isinstance(value, str):
        shown = value.replace("_x000D_", "\r")
    elif isinstance(value, date | time) and sections[0] not in _LOCALE_DATES:
        shown = _date(value, sections[0])
    elif type(value) in (int, float):
        shown = _number(value, sections)
    return str(as_cell(value if shown is None else shown))


def _literal(token: str) -> str:
    if token.startswith("[$"):  # A currency sign and its locale, as in [$€-407].
        return token[2:-1].partition("-")[0]
    return {'"': token[1:-1], "\\": token[1:]}.get(token[0], "")


def _number(value: float, sections: list[str]) -> str:
    plain = f"{value:.15g}" if isinstance(value, float) else str(value)  # Excel keeps 15 digits.
    own_sign = value < 0 and len(sections) > 1
    pattern = _NUMBER.fullmatch(sections[own_sign])
    if not pattern:
        return plain
    prefix, whole, decimals, optional, suffix = pattern.groups("")
    amount = abs(Decimal(plain)) * (100 if "%" in re.sub(_LITERAL, "", prefix + suffix) else 1)
    with localcontext(rounding=ROUND_HALF_UP):
        digits = f"{amount:{',' if ',' in whole else ''}.{len(decimals + optional)}f}"
    units, _, fraction = digits.partition(".")
    fraction = fraction.rstrip("0").ljust(len(decimals), "0")
    digits = units.zfill(whole.count("0")) + (f".{fraction}" if fraction else "")
    sign = "-" if value < 0 and not own_sign else ""
    return sign + re.sub(_LITERAL, lambda token: _literal(token[0]), prefix + digits + suffix)


def _date(value: date | time, pattern: str) -> str:
    def render(part: re.Match[str]) -> str:
        code = part[0].lower()
        if not code[0].isalpha():
            return _literal(part[0])
        # "m" means minutes beside hours or seconds, and months elsewhere.
        before, after = pattern[: part.start()].lower(), pattern[part.end() :].lower()
        is_minutes = re.search(r"h\W*$", before) or re.match(r"\W*s", after)
        directives = {
            **_STRFTIME,
            "hh": "%I" if "am/pm" in pattern.lower() else "%H",
            "mm": "%M" if is_minutes else "%m",
        }
        text = value.strftime(directives.get(code * 2 if len(code) == 1 else code, "%Y"))
        return text.removeprefix("0") if len(code) == 1 else text

    return _DATE_PART.sub(render, pattern)
