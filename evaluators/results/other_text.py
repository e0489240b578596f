"""The other scores and the table of fields, in words and figures."""

from evaluators.results.tables import Result, Table
from evaluators.results.text import figure


def other_headings(table: Table) -> list[str]:
    return [name + " (%)" * is_share for name, is_share in table.other_metrics.items()]


def other_cells(result: Result, table: Table) -> list[str]:
    return [
        figure(result.other_scores[name], is_share=is_share) if result.n else "none"
        for name, is_share in table.other_metrics.items()
    ]


def field_rows(table: Table, *, limit: int | None = None) -> list[list[object]]:
    """A header, then the winner's commonest fields or labels. Empty if the answers have none."""
    scores = table.winner.by_field
    if not scores:
        return []
    what = "label" if table.winner.reading.get("kind") == "label_set" else "field"
    header = [f"{what}, for {table.winner.name}", "n", "precision", "recall", "F1 (%)"]
    rows: list[list[object]] = [
        [one.name, one.support, *map(_percent, (one.precision, one.recall, one.f1))]
        for one in scores[:limit]
    ]
    if more := len(scores) - len(rows):
        rows.append([f"({more} more in the report)", "", "", "", ""])
    return [[*header], *rows]


def _percent(share: float | None) -> str:
    return "-" if share is None else figure(share, is_share=True)
