"""Excel workbooks."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from ..errors import InputError, require
from .display import display
from .header import HEAD_ROWS, extent, find_header, has_columns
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

    # openpyxl gives either a formula or its stored result, so the two are read side by side.
    with (
        closing(load_workbook(file, read_only=True, data_only=True)) as results,
        closing(load_workbook(file, read_only=True)) as sources,
    ):
        return {
            sheet.title: _read_rows(sheet, sources[sheet.title], uncomputed=uncomputed)
            for sheet in results.worksheets
        }


def _read_rows(results: Any, sources: Any, *, uncomputed: bool) -> dict[int, list[str]]:
    # Some writers state too small a size, which would cut rows off.
    results.reset_dimensions()
    sources.reset_dimensions()
    rows = {}
    for number, (cells, typed) in enumerate(zip(results.rows, sources.rows, strict=True), 1):
        for cell, source in zip(cells, typed, strict=True):
            no_result = cell.value is None or (uncomputed and cell.value == 0)
            if source.data_type == "f" and cell.data_type == "n" and no_result:
                raise InputError(
                    f"The formula in {results.title}!{source.coordinate} has no stored result. "
                    "Open the workbook in a spreadsheet program and save it."
                )
        shown = [display(cell.value, cell.number_format) for cell in cells]
        if any(shown):
            rows[number] = shown[: extent(shown)]
    return rows


def _tabulate(rows: dict[int, list[str]], columns: Sequence[str]) -> Table:
    width = max(map(len, rows.values()))
    numbers = range(min(rows), min(rows) + HEAD_ROWS)
    head = [[*rows.get(number, []), *[""] * width][:width] for number in numbers]
    start = find_header(head, columns)
    return Table(head[start], [row for row in rows.items() if row[0] > numbers[start]], "row")
