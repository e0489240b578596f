"""How a run was made and what it used, without the folders of the machine that made it."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from evaluators.results.findings import Findings
from evaluators.results.tables import Table
from evaluators.store.database import Store

# An absolute path up to its last separator. The slashes of a URL or of "yes/no" start none.
_FOLDERS = re.compile(r"""(?<![^\s:='"(|])(?:/|[A-Za-z]:[/\\]+)(?:[\w.~][\w .@+~-]*[/\\]+)+""")


@dataclass
class ModelUse:
    """A model's settings, and its calls. A prompt that variants or seeds share counts once."""

    #: Each setting's values, which can differ between tasks.
    settings: dict[str, list[str]] = field(default_factory=dict)
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


def shareable(findings: Findings) -> Findings:
    """The findings with no absolute path in a name or a note."""
    names, taken = {}, Counter[str]()
    for model in dict.fromkeys(table.model for table in findings.tables):
        name = _without_folders(model)
        taken[name] += 1
        names[model] = name if taken[name] == 1 else f"{name} ({taken[name]})"
    tables = [
        replace(
            table,
            task=_without_folders(table.task),
            model=names[table.model],
            signature=_without_folders(table.signature),
            notes=list(map(_without_folders, table.notes)),
        )
        for table in findings.tables
    ]
    return replace(findings, tables=tables, notes=list(map(_without_folders, findings.notes)))


def model_uses(store: Store, tables: Iterable[Table]) -> dict[str, ModelUse]:
    cells: dict[str, list[int]] = defaultdict(list)
    for table in tables:
        cells[table.model] += [cell for result in table.results for cell in result.cells]
    return {model: _use(store, own) for model, own in cells.items()}


def _use(store: Store, cells: Iterable[int]) -> ModelUse:
    use, counted = ModelUse(), set()
    for cell in cells:
        for name, value in store.cell(cell).model.items():
            text = _without_folders(json.dumps(value, ensure_ascii=False))
            if text not in use.settings.setdefault(name, []):
                use.settings[name].append(text)
        for trial in store.trials(cell):
            was_made = trial.call and (trial.reply is not None or trial.error is not None)
            if was_made and trial.call not in counted:
                counted.add(trial.call)
                use.input_tokens += trial.input_tokens or 0
                use.output_tokens += trial.output_tokens or 0
    return replace(use, calls=len(counted))


def _without_folders(text: str) -> str:
    return _FOLDERS.sub("…/", text)
