"""What a run can show and what its fitting takes, said before anything is paid for."""

from collections import defaultdict
from collections.abc import Sequence

from evaluators.execution.cells import Cell
from evaluators.results.statistics import TYPICAL_DISAGREEMENT, detectable_difference
from evaluators.store.rows import Reporting
from evaluators.tasks.task import Task
from evaluators.terminal import printable


def before_spending(cells: Sequence[Cell], reporting: Reporting) -> list[str]:
    lines = _detectable(cells, reporting)
    if calls := sum(cell.calls_to_prepare for cell in cells):
        lines.append(
            f"Fitting the classifier takes {calls:,} calls. --no-classifier leaves it out "
            "(in Python, `classifier=False`)."
        )
    return lines


def _detectable(cells: Sequence[Cell], reporting: Reporting) -> list[str]:
    """A line for the smallest of the tables that compare accuracies, if there is one."""
    tables: dict[tuple[str, str], dict[tuple[str, str], Task]] = defaultdict(dict)
    for cell in cells:
        if cell.task.metric == "accuracy" and not cell.is_reference:
            table = cell.task.name, "" if reporting.compare_models else cell.model_name
            tables[table][cell.model_name, cell.name] = cell.task
    compared = [list(variants.values()) for variants in tables.values() if len(variants) > 1]
    if not compared:
        return []
    task, *others = min(compared, key=lambda tasks: len(tasks[0].items))
    n = len(task.items)
    smallest = detectable_difference(n, len(others))
    digits = 1 if smallest and smallest < 0.02 else 0
    size = (
        "can prove only a very large difference"
        if smallest is None
        else f"can prove a difference of about {100 * smallest:.{digits}f} points, if two "
        f"variants disagree on {TYPICAL_DISAGREEMENT:.0%} of them"
    )
    return [printable(f"The {n:,} items of {task.name} {size}.")]
