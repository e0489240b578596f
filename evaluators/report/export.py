"""A run's replies as CSV or JSONL: a row for each item, variant and seed."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from ensprompt_chains import InputError
from evaluators.results.findings import Findings
from evaluators.store.database import FILE_NAME, Store, open_store

_json = partial(json.dumps, ensure_ascii=False)
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)


class _Row(NamedTuple):
    task: str
    model: str
    variant: str
    seed: int
    item: int
    inputs: dict[str, Any]
    target: str
    prompt: str | None
    reply: str | None
    answer: str | None
    score: float | None
    error: str | None
    examples: list[dict[str, Any]]
    nouns: list[str]
    input_tokens: int | None
    output_tokens: int | None


def export_csv(findings: Findings, path: Path) -> None:
    """For spreadsheets: text that one would run as a formula gets an apostrophe in front."""
    # Without a byte-order mark, Excel reads UTF-8 in a legacy code page.
    with _exporting(findings, path, "utf-8-sig") as (rows, file):
        writer = csv.writer(file)
        writer.writerow(_Row._fields)
        writer.writerows(map(_as_cell, row) for row in rows)


def export_jsonl(findings: Findings, path: Path) -> None:
    """For programs: every text exactly as it is stored."""
    with _exporting(findings, path, "utf-8") as (rows, file):
        file.writelines(_json(row._asdict()) + "\n" for row in rows)


@contextmanager
def _exporting(
    findings: Findings, path: Path, encoding: str
) -> Iterator[tuple[Iterator[_Row], TextIO]]:
    if findings.folder is None:
        raise InputError("An export needs a run folder. Pass `out=` to `compare` or `run_study`.")
    if path.exists() and path.samefile(findings.folder / FILE_NAME):
        raise InputError(f"{path} holds the run's replies. Export to another file.")
    with (
        open_store(findings.folder, to_run=False) as store,
        path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        yield _rows(store, findings), file


def _rows(store: Store, findings: Findings) -> Iterator[_Row]:
    for table in findings.tables:
        items = store.items(store.cell(table.results[0].cells[0]).task_id)
        cells = [(one.variant, store.cell(cell)) for one in table.results for cell in one.cells]
        # One trial at a time, as a cell's prompts can be larger than memory.
        for variant, cell in cells:
            for position, item in enumerate(items):
                trial = store.trial(cell.id, position, table.stored_as)
                if trial and (trial.reply is not None or trial.error is not None):
                    yield _Row(
                        task=table.task,
                        model=table.model,
                        variant=variant,
                        seed=cell.row.variant.seed,
                        item=position,
                        inputs=item.inputs,
                        target=item.target,
                        prompt=trial.prompt,
                        reply=trial.reply,
                        answer=trial.answer,
                        score=trial.score,
                        error=trial.error,
                        examples=store.examples(trial),
                        nouns=json.loads(trial.nouns),
                        input_tokens=trial.input_tokens,
                        output_tokens=trial.output_tokens,
                    )


def _as_cell(value: object) -> object:
    if isinstance(value, dict | list):
        return _json(value)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value
