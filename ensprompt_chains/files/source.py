"""A file's bytes and text, gzipped or not, and the limit on its size."""

import gzip
from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import IO, cast

from ..errors import InputError

MAX_BYTES = 4 * 2**30

_SAVE_AS_UTF8 = 'Save the file as UTF-8 (in Excel, as "CSV UTF-8" or as a workbook).'


def check_size(size: int) -> None:
    """Refuse content past the limit."""
    if size > MAX_BYTES:
        raise InputError(f"The content is over {MAX_BYTES // 2**30} GiB. Split the file.")


def check_file_size(path: Path) -> None:
    """Refuse a file past the limit before any of it is held in memory."""
    check_size(path.stat().st_size)
    with open_bytes(path) as file:
        if isinstance(file, gzip.GzipFile):  # Its unpacked size is known only by unpacking it.
            check_size(file.seek(MAX_BYTES + 1))


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file, unpacking it if its name ends in .gz."""
    return cast("IO[bytes]", gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with every kind of line end as "\\n"."""
    # Bad bytes pass as surrogates, which do not encode, so that the error can name their line.
    with TextIOWrapper(open_bytes(path), encoding="utf-8-sig", errors="surrogateescape") as text:
        for number, line in enumerate(text, 1):
            try:
                line.encode()
            except UnicodeEncodeError:
                raise InputError(f"Line {number} is not UTF-8 text. {_SAVE_AS_UTF8}") from None
            if "\0" in line:
                raise InputError(
                    f"Line {number} has a NUL character, as UTF-16 and damaged files do. "
                    f"{_SAVE_AS_UTF8}"
                )
            yield line
