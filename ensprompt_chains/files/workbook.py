"""Excel workbooks, with each cell as its number format shows it.

Readers built on calamine are faster, but give neither number formats nor formulas.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from ..errors import InputError, require
from .columns import HEAD_ROWS, extent, find_header, has_columns
from .number_formats import cell_text
from .source import check_size, open_bytes
from .table import Table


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
        shown = [cell_text(cell) for cell in cells]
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
