"""Divides a task's questions among the examples, the search and the confirmation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ensprompt_chains import InputError, Pool
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.holdout import comparable
from evaluators.tasks.task import Item, Task

MIN_ITEMS = 12  # Half of them confirm, and fewer than six can never show a gain.

Question = tuple[str, ...]


class Split(NamedTuple):
    """No question, nor a duplicate of one, is in two of the three."""

    #: The tasks, with pools that hold none of the items.
    tasks: list[Task]
    search: list[Item]
    confirmation: list[Item]


def split(tasks: Sequence[Task], seed: int) -> Split:
    """The tasks have the same items, and differ in their examples and wording."""
    first = tasks[0]

    def question(row: Mapping[str, Any]) -> Question:
        return tuple(comparable(row.get(key)) for key in first.input_keys)

    order = draw(len(first.items), len(first.items), seed=seed, text="tune")
    items: dict[Question, Item] = {}
    for item in (first.items[position] for position in order):
        items.setdefault(question(item.inputs), item)

    # Examples that are given as a list stay. A prompt may call their fields something else.
    given = (one for task in tasks for source in task.sources.values() for one in source.given)
    shown = {comparable(value) for example in given for value in example.values()}
    items = {asked: item for asked, item in items.items() if not shown.issuperset(asked)}

    # A pool gives up the questions that it shares with the items, but at most half of its own.
    pooled = [[question(example) for example in task.pool] for task in tasks]
    for questions in map(set, pooled):
        for asked in [one for one in items if one in questions][len(questions) // 2 :]:
            del items[asked]
    if len(items) < MIN_ITEMS:
        raise InputError(
            f"Tuning needs at least {MIN_ITEMS} distinct items besides the examples, and "
            f"{first.name} has {len(items)}. Give more rows or raise `limit`."
        )
    dealt = list(items.values())
    tasks = [
        _without(task, [one in items for one in own], len(first.items) - len(dealt))
        for task, own in zip(tasks, pooled, strict=True)
    ]
    return Split(tasks, search=dealt[::2], confirmation=dealt[1::2])


def _without(task: Task, is_item: Sequence[bool], lost_items: int) -> Task:
    if not lost_items and not any(is_item):
        return task
    note = (
        f"So that no question is used twice, {sum(is_item):,} examples and {lost_items:,} items "
        "were then left out."
    )
    kept = (example for example, drop in zip(task.pool, is_item, strict=True) if not drop)
    return replace(task, pool=Pool(kept) if any(is_item) else task.pool, notes=[*task.notes, note])
