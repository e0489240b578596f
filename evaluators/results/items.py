"""A table's outcomes as flat rows, for a data frame."""

from collections.abc import Iterator
from typing import Any

from evaluators.results.scoring import Usage
from evaluators.results.tables import Table

_UNKNOWN = Usage(None, None, None)


def item_rows(table: Table) -> Iterator[dict[str, Any]]:
    """A row for each item that a variant was asked, with each seed."""
    items = table.outcomes.items
    for result in table.results:
        for cell in table.outcomes.cells[result.name]:
            about = {"task": table.task, "model": result.model, "variant": result.variant}
            scores = cell.item_scores(table.outcomes.aggregate)
            for i in sorted(cell.answers.keys() | cell.errors.keys()):
                yield {
                    **about,
                    "seed": cell.cell.row.variant.seed,
                    "item": i,
                    "input": "\n".join(map(str, items[i].inputs.values())),
                    "target": items[i].target,
                    "answer": cell.answers.get(i),
                    "score": scores.get(i),
                    "confidence": max(cell.probabilities.get(i, {}).values(), default=None),
                    "error": cell.errors.get(i),
                    **cell.usage.get(i, _UNKNOWN)._asdict(),
                }
