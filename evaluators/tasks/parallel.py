"""Streams sentence pairs from a parallel corpus, in the forms that corpora come in."""

import gzip
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import zip_longest
from pathlib import Path

from ensprompt_chains import InputError, read_examples
from evaluators.terminal import progress_bar

Pair = tuple[str, str]

_LONGEST_LINE = 10_000_001
_TABLES = {".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx"}


def read_pairs(path: Path, direction: Pair, headers: list[Pair]) -> Iterator[Pair]:
    """Pairs from a table that has one of these headers, or from a TSV corpus that has none.

    A corpus has no quoting. Its source comes first, unless its name gives the other order.
    """
    source, target = direction
    if path.is_dir():
        path = _corpus_in(path, direction)
    is_table = not _TABLES.isdisjoint(suffix.lower() for suffix in path.suffixes[-2:])
    if is_table:
        first = list(read_examples(path)[0])
    else:
        with closing(_lines(path)) as lines:
            first = next(filter(str.strip, lines), "").split("\t")
    names = {name.strip(' "').casefold() for name in first}
    matching = [pair for pair in headers if names >= {name.casefold() for name in pair}]
    if matching or is_table:
        columns = (matching or headers)[0]
        yield from (
            (row[columns[0]], row[columns[1]]) for row in read_examples(path, columns=columns)
        )
        return
    if len(first) < 2:
        raise InputError(
            f"The first line of {path} has no tab. Give a TSV of source and target, or two "
            "files that are aligned by line."
        )
    if len(first) > 2 and re.fullmatch(r"\S*(\d|^id)\S*", first[0], re.IGNORECASE):
        raise InputError(
            f"The first of the {len(first)} columns in {path} looks like an id. Add a header that "
            "calls two of them source and target."
        )
    step = -1 if _names(path, target, source) else 1
    for line in _lines(path):
        if line.strip():
            left, right = (*line.split("\t", 2), "")[:2][::step]
            yield left, right


def aligned_pairs(sources: Path, targets: Path) -> Iterator[Pair]:
    """Pairs from two files with one sentence on each line. Blank lines at the end do not count."""
    counts = [0, 0]
    for number, (left, right) in enumerate(
        zip_longest(_lines(sources), _lines(targets), fillvalue=""), 1
    ):
        counts = [
            number if line.strip() else count
            for line, count in zip((left, right), counts, strict=True)
        ]
        if number in counts:
            yield left, right
    if counts[0] != counts[1]:
        raise InputError(
            f"{sources} has {counts[0]:,} lines and {targets} has {counts[1]:,}. "
            "Each line must translate the same line of the other file."
        )


def _names(path: Path, first: str, second: str) -> bool:
    marker = rf"(?<![a-z]){re.escape(first)}[-_]{re.escape(second)}(?![a-z])"
    return re.search(marker, path.name, re.IGNORECASE) is not None


def _corpus_in(folder: Path, direction: Pair) -> Path:
    found = [
        p for p in sorted(folder.iterdir()) if _names(p, *direction) or _names(p, *direction[::-1])
    ]
    if len(found) != 1:
        raise InputError(
            f"{folder} has {len(found)} files with {'-'.join(direction)} or its reverse in their "
            "name. Name the one to use."
        )
    return found[0]


def _lines(path: Path) -> Generator[str, None, None]:
    number = 0
    try:
        with (
            path.open("rb") as raw,
            progress_bar(f"Reading {path.name}", path.stat().st_size, unit="B", delay=2) as bar,
        ):
            # Bytes end a line at "\n" alone; corpora hold other line breaks inside sentences.
            file = gzip.open(raw) if path.suffix == ".gz" else raw  # noqa: SIM115
            for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), b""), 1):
                if len(line) == _LONGEST_LINE:
                    raise InputError(f"Line {number} of {path} has over 10 MB. Give a pair a line.")
                if not number % 10_000:
                    bar.update(raw.tell() - bar.n)
                yield line.decode().removeprefix("\ufeff").rstrip("\r\n")
    except UnicodeError:
        raise InputError(f"Line {number} of {path} is not UTF-8. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
