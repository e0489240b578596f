"""Parquet."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from ..errors import InputError, require
from .source import check_size, open_bytes
from .table import Table
from .values import as_cell

_ROWS_AT_ONCE = 256


def read_parquet(path: Path, columns: Sequence[str]) -> Table:
    """Read every column."""
    require("eval", "pyarrow")
    import pyarrow.parquet

    try:
        with open_bytes(path) as file:
            parquet = pyarrow.parquet.ParquetFile(file)
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            check_size(sum(group.total_byte_size for group in groups))
            # A value that repeats is stored once, so only decoding shows the whole size.
            for size in accumulate(one.nbytes for one in parquet.iter_batches(_ROWS_AT_ONCE)):
                check_size(size)
            table = parquet.read()
    except pyarrow.ArrowException as error:
        raise InputError(f"This is not a whole Parquet file ({error}). Export it again.") from None
    cells = zip(*map(_cells, table.column_names, table.columns), strict=True)
    return Table(list(map(as_cell, table.column_names)), enumerate(map(list, cells), 1), "row")


def _cells(name: str, column: Any) -> list[Any]:
    if column.type == "float32":
        # Widened directly, 1.1 would read as 1.100000023841858.
        column = column.cast("string").cast("float64")
    try:
        return [as_cell(value) for value in column.to_pylist()]
    except UnicodeDecodeError:
        raise InputError(f"Column {name!r} is not UTF-8 text. Export without it.") from None
