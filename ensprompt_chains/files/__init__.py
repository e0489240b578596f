"""The one reader of users' example and test files."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from ensprompt_chains.paths import user_path

from ..errors import InputError, look_up
from .columns import match_columns, unify_labels
from .delimited import read_delimited
from .memory import as_examples
from .parquet import read_parquet
from .records import read_json, read_json_lines
from .source import check_file_size
from .table import Table
from .workbook import read_workbook

__all__ = ["as_examples", "match_columns", "read_examples", "unify_labels"]


_READERS: dict[str, Callable[[Path, Sequence[str]], Table]] = {
    ".csv": partial(read_delimited, delimiters=",;\t|"),
    ".tsv": partial(read_delimited, delimiters="\t,;|"),
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}


def read_examples(
    path: str | PathLike[str], *, columns: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Read every row and column of a CSV, TSV, JSON, JSONL, Parquet or xlsx file.

    `columns` must exist and have a value in every row. They match in any case, or by a dotted path,
    and come back spelled as given. Blank rows are skipped; any other row is returned or is an
    `InputError`. Chat logs and LangSmith exports gain the fields that a prompt needs.
    """
    return read_rows(path, columns, required=columns)


def read_rows(
    path: str | PathLike[str], columns: Sequence[str], *, required: Sequence[str]
) -> list[dict[str, Any]]:
    """As `read_examples`, but only the `required` columns must have a value in every row."""
    file = user_path(path)
    try:
        read = look_up("file type", Path(file.name.lower().removesuffix(".gz")).suffix, _READERS)
        check_file_size(file)
        return read(file, columns).examples(columns, required)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: {cause}. Check the path, and that the file is whole.") from error
