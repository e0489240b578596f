"""A run's replies as CSV or JSONL: a row for each item, variant and seed."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from ensprompt_chains import InputError
from evaluators.results.findings import Findings
from evaluators.store.database import FILE_NAME, Store, open_store

_ABOUT_ITEM = ("task", "model", "variant", "seed", "item", "inputs", "target")
_ABOUT_REPLY = ("prompt", "reply", "answer", "score", "error", "examples", "nouns")
_COLUMNS = (*_ABOUT_ITEM, *_ABOUT_REPLY, "input_tokens", "output_tokens")
_json = partial(json.dumps, ensure_ascii=False)
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)


def export_csv(findings: Findings, path: Path) -> None:
    """For spreadsheets: text that one would run as a formula gets an apostrophe in front."""
    # Without a byte-order mark, Excel reads UTF-8 in a legacy code page.
    with _exporting(findings, path, "utf-8-sig") as (rows, file):
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        writer.writerows(map(_as_cell, row.values()) for row in rows)


def export_jsonl(findings: Findings, path: Path) -> None:
    """For programs: every text exactly as it is stored."""
    with _exporting(findings, path, "utf-8") as (rows, file):
        file.writelines(_json(row) + "\n" for row in rows)


@contextmanager
def _exporting(
    findings: Findings, path: Path, encoding: str
) -> Iterator[tuple[Iterator[dict[str, Any]], TextIO]]:
    if findings.folder is None:
        raise InputError("An export needs a run folder. Pass `out=` to `compare` or `run_study`.")
    if path.exists() and path.samefile(findings.folder / FILE_NAME):
        raise InputError(f"{path} holds the run's replies. Export to another file.")
    with (
        open_store(findings.folder, to_run=False) as store,
        path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        yield _rows(store, findings), file


def _rows(store: Store, findings: Findings) -> Iterator[dict[str, Any]]:
    for table in findings.tables:
        items = store.items(store.cell(table.results[0].cells[0]).task_id)
        # One trial at a time, as a cell's prompts can be larger than memory.
        for cell in (store.cell(cell) for one in table.results for cell in one.cells):
            name, seed = cell.row.variant.name, cell.row.variant.seed
            about = {"task": table.task, "model": cell.row.model, "variant": name, "seed": seed}
            for position, item in enumerate(items):
                trial = store.trial(cell.id, position, table.stored_as)
                if trial and (trial.reply is not None or trial.error is not None):
                    row = about | item._asdict() | trial._asdict() | {"item": position}
                    row |= {"examples": store.examples(trial), "nouns": json.loads(trial.nouns)}
                    yield {column: row[column] for column in _COLUMNS}


def _as_cell(value: object) -> object:
    if isinstance(value, dict | list):
        return _json(value)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
