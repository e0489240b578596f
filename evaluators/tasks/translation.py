"""Translation tasks: FLORES-101 in the paper's six directions, or the user's own parallel text."""

import gzip
import os
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import count, zip_longest
from pathlib import Path
from typing import Any

from ensprompt_chains import InputError, Pool, read_examples, translation_recipe
from ensprompt_chains.chains.translation import language_name, translation_examples
from evaluators.tasks.downloads import download, paper_file
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import Item, Task, sampled
from evaluators.terminal import progress_bar

# Each file's name gives the order of its columns.
_CORPORA = {
    "de": "https://www.statmt.org/europarl/v10/training/europarl-v10.de-en.tsv.gz",
    "fr": "https://www.statmt.org/europarl/v10/training/europarl-v10.fr-en.tsv.gz",
    "ru": "https://s3.amazonaws.com/web-language-models/paracrawl/bonus/en-ru.txt.gz",
}
DIRECTIONS = tuple(name for other in _CORPORA for name in (f"{other}-en", f"en-{other}"))
_REPLY_TOKENS = {"alpaca": 256, "xglm": 128}
Pair = tuple[str, str]

_LONGEST_LINE = 10_000_001
_TABLES = {".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx"}


def is_translation(options: TaskOptions) -> bool:
    return bool(options.translate) or (isinstance(options.data, str) and options.data in DIRECTIONS)


def translation_task(options: TaskOptions, *, needs_pool: bool) -> Task:
    """FLORES or the user's test set, and a pool of pairs."""
    options.refuse(
        "cot", "rationale", "kind", "instruction", "prompt", because="this is translation"
    )
    name = options.translate or options.data
    source, target = direction = _direction(name)
    layout = options.layout or "alpaca"
    recipe = translation_recipe(source, target, layout=layout)
    named = [(options.inputs[0], options.target)] if options.inputs and options.target else []
    headers = [
        *named,
        ("source", "target"),
        ("src", "tgt"),
        direction,
        (language_name(source), language_name(target)),
    ]

    test = options.data
    if isinstance(test, str) and test in DIRECTIONS:
        test = [
            paper_file(f"mt/data/{_foreign(direction)}/test.{side}", options.data_dir)
            for side in direction
        ]
    elif options.references:
        test = [test, options.references]
    pairs = list(_pairs(test, direction, headers))
    items = [_item(pair, number) for number, pair in enumerate(pairs, 1)]
    if not items:
        raise InputError(f"{options.data} holds no sentences.")

    if needs_pool and options.examples is None and options.translate:
        raise InputError("Your own test set needs pairs to show. Name their file with --examples.")
    pool, notes = _pool(options.examples, direction, headers) if needs_pool else (Pool(), [])
    return Task(
        name=name,
        items=sampled(items, options.limit, options.seed),
        pool=pool,
        recipe=recipe.model_copy(update={"max_tokens": _REPLY_TOKENS[layout]}),
        metric="comet",
        target_language=target,
        notes=notes,
    )


def _pool(examples: Any, direction: Pair, headers: list[Pair]) -> tuple[Pool, list[str]]:
    """The user's pairs or else the paper's corpus, and notes that say which."""
    if examples is None:
        remedy = "Or give your own pairs with --examples."
        url = _CORPORA[_foreign(direction)]
        examples = download(url, f"corpora/{Path(url).name}", sha256=None, remedy=remedy)
    read = count()
    counted = (pair for pair, _ in zip(_pairs(examples, direction, headers), read, strict=False))
    pool = Pool(translation_examples(counted))
    origin = examples if isinstance(examples, list | tuple) else [examples]
    files = " and ".join(Path(one).name for one in origin[:2] if _is_path(one))
    notes = [f"The examples are {len(pool):,} pairs from {files or 'the list given'}."]
    if skipped := next(read) - len(pool):
        notes.append(f"{skipped:,} pairs with an empty side or over 120 source words are left out.")
    return pool, notes


def _foreign(direction: Pair) -> str:
    return direction[direction[0] == "en"]


def _direction(name: str) -> Pair:
    source, _, target = name.partition("-")
    if not source or not target or "-" in target:
        raise InputError(
            f"{name!r} is no direction. Write two ISO codes, such as de-en or en-pt_BR."
        )
    return source, target


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _pairs(source: Any, direction: Pair, headers: list[Pair]) -> Iterator[Any]:
    if _is_path(source):
        return read_pairs(Path(source), direction, headers)
    if isinstance(source, list | tuple) and len(source) == 2 and all(map(_is_path, source)):
        return aligned_pairs(Path(source[0]), Path(source[1]))
    return (pair for pair in source)


def _item(pair: Any, number: int) -> Item:
    source, target = (pair["source"], pair["target"]) if isinstance(pair, dict) else pair
    if not source.strip() or not target.strip():
        raise InputError(f"Test pair {number} has an empty side. Fill it in or remove the pair.")
    return Item({"source": " ".join(source.strip().splitlines())}, target.strip())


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
