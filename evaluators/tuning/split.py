"""Divides a task's questions among the examples, the search and the confirmation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ensprompt_chains import InputError, Pool
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.holdout import comparable
from evaluators.tasks.tabular import EVERY_ROW_IS_TESTED
from evaluators.tasks.task import Item, Task, question_of
from evaluators.tuning.candidates import Wordings

Question = tuple[str, ...]


class Split(NamedTuple):
    """No question, nor a duplicate of one, is in two of the three."""

    #: Their pools hold none of the items.
    tasks: Wordings
    search: list[Item]
    confirmation: list[Item]
    #: With and without CoT, every row that may be an example once the items have been scored.
    all_examples: Mapping[bool, Pool]

    @property
    def first(self) -> Task:
        return next(iter(self.tasks.values()))


def split(wordings: Wordings, seed: int, needed: int, limit: int | None) -> Split:
    """The tasks have the same items, and only CoT changes their examples."""
    tasks = {cot: task for (_, cot), task in reversed([*wordings.items()])}
    first = next(iter(wordings.values()))
    pooled = {
        cot: [question_of(example, first.input_keys) for example in task.pool]
        for cot, task in tasks.items()
    }
    items = _items(first, list(tasks.values()), list(pooled.values()), seed)
    if len(items) < needed:
        remedy = "Raise `limit`" if limit == len(first.items) else "Give more rows"
        raise InputError(
            f"{first.name} is too small to tune on: it leaves {len(items)} distinct items besides "
            f"the examples, and this budget's search and confirmation need {needed}. That is "
            f"{2 * needed} rows, where half become examples. {remedy}, or use `compare`, which "
            "tests every row of a small file."
        )
    dealt = list(items.values())
    divided = {
        cot: _without(task, [one in items for one in pooled[cot]], len(dealt))
        for cot, task in tasks.items()
    }
    return Split(
        {key: _worded(divided[key[1]], like=task) for key, task in wordings.items()},
        search=dealt[::2],
        confirmation=dealt[1::2],
        all_examples={
            cot: Pool([*task.pool, *task.held_back]) if task.held_back else task.pool
            for cot, task in tasks.items()
        },
    )


def _items(
    first: Task, tasks: Sequence[Task], pools: Sequence[Sequence[Question]], seed: int
) -> dict[Question, Item]:
    """The distinct items that can be spared from the examples, shuffled."""
    keys, tested = first.input_keys, first.items
    items: dict[Question, Item] = {}
    for position in draw(len(tested), len(tested), seed=seed, text="tune"):
        items.setdefault(tested[position].question(keys), tested[position])

    # Examples that are given as a list stay. A prompt may call their fields something else.
    given = (one for task in tasks for source in task.sources.values() for one in source.given)
    shown = {comparable(value) for example in given for value in example.values()}
    items = {asked: item for asked, item in items.items() if not shown.issuperset(asked)}

    # A pool gives up the questions that it shares with the items, but at most half of its own.
    for questions in map(set, pools):
        for asked in [one for one in items if one in questions][len(questions) // 2 :]:
            del items[asked]
    return items


def _without(task: Task, is_item: Sequence[bool], items: int) -> Task:
    kept = (example for example, drop in zip(task.pool, is_item, strict=True) if not drop)
    pool = Pool(kept) if any(is_item) else task.pool
    notes = [note for note in task.notes if note != EVERY_ROW_IS_TESTED]
    if any(is_item) or items < len(task.items):
        notes.append(
            f"So that no question is used twice, {len(pool):,} of {len(task.pool):,} examples and "
            f"{items:,} of {len(task.items):,} items were used."
        )
    return replace(task, pool=pool, notes=notes)


def _worded(task: Task, *, like: Task) -> Task:
    """A copy, which shares the pool and the selectors that are built on it."""
    other = task.with_items(task.items)
    other.recipe, other.instruction = like.recipe, like.instruction
    return other
