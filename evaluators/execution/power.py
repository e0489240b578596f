"""What a run will be able to show, said before anything is paid for."""

from collections import defaultdict
from collections.abc import Sequence

from evaluators.execution.cells import Cell
from evaluators.results.statistics import TYPICAL_DISAGREEMENT, detectable_difference
from evaluators.terminal import printable


def what_can_be_detected(cells: Sequence[Cell]) -> list[str]:
    """A line for the smallest of the tasks that compare accuracies, if there is one."""
    variants: dict[str, set[str]] = defaultdict(set)
    compared = [one for one in cells if one.task.metric == "accuracy" and not one.is_reference]
    for cell in compared:
        variants[cell.task.name].add(cell.name)
    if len({(one.name, one.model_name) for one in compared}) < 2:
        return []
    task = min((one.task for one in compared), key=lambda one: len(one.items))
    n = len(task.items)
    smallest = detectable_difference(n, len(variants[task.name]) - 1)
    size = (
        "can prove only a very large difference"
        if smallest is None
        else f"can prove a difference of about {100 * smallest:.0f} points, if two variants "
        f"disagree on {TYPICAL_DISAGREEMENT:.0%} of them"
    )
    return [printable(f"The {n:,} items of {task.name} {size}.")]
