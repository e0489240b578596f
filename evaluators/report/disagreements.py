"""The items on which a table's variants disagree, packed small enough to go into the page."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from numpy.typing import NDArray

from evaluators.results.tables import Table
from evaluators.store.database import Store
from evaluators.store.rows import Trial

COMPACT_JSON: dict[str, Any] = {"ensure_ascii": False, "separators": (",", ":")}
_MAX_TEXT_LENGTH = 20_000
_UNANSWERED = -1


def disagreements(store: Store, table: Table, *, budget: int) -> dict[str, Any]:
    """What `disagreements.js` shows: the first seed's items, in about `budget` bytes.

    Where not all of them fit, a random sample does, so that what is shown is typical.
    """
    cells = [result.cells[0] for result in table.results]
    items = store.items(store.cell(cells[0]).task_id)
    answers = _numbered_answers(store, cells, len(items), table.stored_as)
    answered = answers != _UNANSWERED
    contested = np.flatnonzero((answered & (answers != answers.max(axis=0))).any(axis=0))
    texts, cases, size = _Texts(), [], 0
    for position in np.random.default_rng(0).permutation(contested).tolist():
        if size + texts.size > budget:
            break
        case = {
            "position": position,
            "input": texts.add("\n".join(map(str, items[position].inputs.values()))),
            "target": texts.add(str(items[position].target)),
            "sides": [
                _side(store.trial(cell, position, table.stored_as), number, texts)
                for cell, number in zip(cells, answers[:, position].tolist(), strict=True)
            ],
        }
        cases.append(case)
        size += _size(case)
    variants = [result.name for result in table.results]
    widest = max(table.comparisons, key=lambda one: abs(one.difference), default=None)
    shown = table.winning if table.winning and table.winning.name in variants else widest
    return {
        "variants": variants,
        "opening": [shown.against, shown.name] if shown else [variants[0], variants[-1]],
        "isShare": table.is_share,
        "counts": [
            ((answers != row) & answered & (row != _UNANSWERED)).sum(axis=1).tolist()
            for row in answers
        ],
        "cases": sorted(cases, key=lambda case: case["position"]),
        "lines": list(texts.lines),
    }


class _Texts:
    """Keeps each line once, as prompts share most of theirs. A text is its lines' numbers."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}
        self.size = 0

    def add(self, text: str) -> list[int]:
        if (excess := len(text) - _MAX_TEXT_LENGTH) > 0:
            half = _MAX_TEXT_LENGTH // 2
            text = f"{text[:half]}\n[{excess:,} characters are left out here]\n{text[-half:]}"
        lines = text.split("\n")
        for line in lines:
            if line not in self.lines:
                self.lines[line] = len(self.lines)
                self.size += _size(line)
        return [self.lines[line] for line in lines]


def _size(value: object) -> int:
    return len(htmlsafe_json_dumps(value, **COMPACT_JSON).encode(errors="replace")) + len(",")


def _numbered_answers(
    store: Store, cells: Sequence[int], size: int, metric: str
) -> NDArray[np.int64]:
    """A row for each cell and a column for each item. Equal answers get equal numbers."""
    answers = np.full((len(cells), size), _UNANSWERED)
    numbers: dict[str | None, int] = {}
    for row, cell in zip(answers, cells, strict=True):
        for trial in store.trials(cell, metric=metric):
            if trial.score is not None:
                row[trial.position] = numbers.setdefault(trial.answer, len(numbers))
    return answers


def _side(trial: Trial | None, answer_number: int, texts: _Texts) -> dict[str, Any] | None:
    if trial is None or answer_number == _UNANSWERED:
        return None
    return {
        "key": answer_number,
        "prompt": texts.add(_readable(trial.prompt or "")),
        "reply": texts.add(trial.reply or ""),
        "answer": None if trial.answer is None else texts.add(trial.answer),
        "score": round(trial.score or 0, 4),
    }


def _readable(prompt: str) -> str:
    """A chat prompt is stored as a JSON list of its messages."""
    try:
        return "\n\n".join(f"[{one['type']}]\n{one['content']}" for one in json.loads(prompt))
    except (ValueError, TypeError, KeyError):
        return prompt
