"""A task from a user's own rows."""

from collections.abc import Sequence
from typing import Any

from ensprompt_chains import (
    AnswerKind,
    InputError,
    Layout,
    Pool,
    Recipe,
    Selection,
    extract_answer,
    unify_labels,
)
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS
from ensprompt_chains.prompts.chat_layout import ChatLayout
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.holdout import comparable
from evaluators.metrics.base import Metric
from evaluators.tasks.answer_kinds import infer_kind, rating_values
from evaluators.tasks.columns import Columns, columns_for_prompt, default_layout, named_columns
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.own_prompt import fields_in
from evaluators.tasks.sources import RowSource, row_sources
from evaluators.tasks.task import Item, OwnExamples, Task, sampled

Row = dict[str, Any]

# Holds the target in its own type, until the row becomes an item or an example.
_GIVEN = "\0target"
# With a limit on the items, a data set with millions of rows is not read whole. These sizes do
# not follow the limit, so that a larger one still extends a smaller one.
_POOL_SAMPLE, _TEST_SAMPLE = 100_000, 20_000


_READ_ANSWERS = ("accuracy", "macro_f1", "brier", "log_loss")


def tabular_task(options: TaskOptions, *, needs_pool: bool) -> Task:
    """Without `needs_pool`, the prompt brings its examples, and every row is a test item."""
    options.refuse("references", "layout", because="it is for translation; add `translate`")
    table, example_table = row_sources(options.data, options.examples)
    own = None if options.prompt is None else fields_in(options.prompt, options.target)
    if own:
        options.refuse("instruction", "cot", "rationale", because="your prompt decides the wording")
    columns = columns_for_prompt(table, own, options) if own else named_columns(table, options)

    is_split = needs_pool and example_table is None
    pool_size = options.limit and _POOL_SAMPLE
    size = options.limit and max(2 * options.limit, _POOL_SAMPLE if is_split else _TEST_SAMPLE)
    test = _read(table, columns, size, options.seed, as_examples=is_split)
    # Even a pool that no prompt draws on says which answers there are.
    pool = (
        _read(example_table, columns, pool_size, options.seed, as_examples=needs_pool)
        if example_table
        else []
    )
    if (
        not own
        and options.target is None
        and any(row[columns.answer] == columns.target for row in test)
    ):
        raise InputError(
            f"{columns.target!r} is both the name of a column and an answer in it, so {table.name} "
            "seems to have no header. Add a first row that names the columns, or pass --target."
        )
    own_examples = own.examples if own else []
    kind, labels = _settle_answers(test + pool, own_examples, columns, options)
    if own:
        for row in test + pool:
            row.update({field: [] for field in own.messages if row.get(field) == ""})
            row.update({field: row[variable] for variable, field in own.inputs.items()})
    notes = [_how_it_is_read(columns, kind, labels)]
    notes += [note for source in (table, example_table) if source for note in source.notes]
    if table.split:
        notes.append(f"The test items are the {table.split} split.")
    if is_split:
        total, (test, pool) = len(test), _halves(test, columns, options.seed)
        notes.append(f"Seed {options.seed} set {len(pool)} of the {total} rows aside as examples.")
    elif not needs_pool:
        pool = []
        if own and options.examples is not None:
            notes.append("The prompt has its own examples. Name `selectors` to draw on `examples`.")
    layout = (
        Layout.of(options.prompt) or ChatLayout.of(options.prompt)
        if own
        else default_layout(columns, kind, labels, options)
    )
    query_keys = [key for key in columns.inputs if not own or key not in own.messages]
    items = [_item(row, columns, kind) for row in test]
    longest = max(len(row[columns.answer]) for row in test)
    return Task(
        name=table.name,
        items=sampled(items, options.limit, options.seed),
        pool=Pool({key: row[key] for key in row if key != _GIVEN} for row in pool),
        recipe=Recipe(
            layout=layout,
            selection=Selection(input_keys=tuple(query_keys or columns.inputs), language="en"),
            cot=options.cot,
            kind=kind,
            labels=None if kind == "yes_no" else labels or None,
            max_tokens=longest // 2 if longest // 2 > DEFAULT_MAX_TOKENS else None,
        ),
        answer_field=columns.target,
        answer_key=columns.answer,
        instruction=options.instruction,
        selectors=() if own else ("random", "bm25"),
        sources={"own": OwnExamples(own_examples, options.prompt)} if own else {},
        notes=notes,
    )


def _read(
    table: RowSource, columns: Columns, size: int | None, seed: int, *, as_examples: bool
) -> list[Row]:
    outputs = columns.outputs if as_examples else {columns.answer: columns.target}
    given = table.rows([*outputs.values()], any_of=[*columns.inputs.values()], size=size, seed=seed)
    rows = [
        {field: row[name] for field, name in (columns.inputs | outputs).items()} for row in given
    ]
    for row in rows:
        if isinstance(row[columns.answer], list | tuple | dict):
            raise InputError(
                f"The column {columns.target!r} holds {row[columns.answer]!r:.60}. "
                "Give each row one answer, as text or a number."
            )
        row[_GIVEN], row[columns.answer] = row[columns.answer], str(row[columns.answer]).strip()
    return rows


def _settle_answers(
    rows: list[Row], own_examples: list[Row], columns: Columns, options: TaskOptions
) -> tuple[AnswerKind | None, tuple[str, ...]]:
    """The kind of answer and, for a closed set, its labels, to which the rows are respelled."""
    answer = columns.answer
    targets = [row[answer] for row in rows]
    # An answer that recurs only with its own question is no sign of a label.
    distinct = {repr([row[key] for key in columns.inputs]): row[answer] for row in rows}
    # A metric for translations judges the whole reply.
    is_read = not isinstance(options.metric, str | Metric) or options.metric in _READ_ANSWERS
    shown = [str(one[answer]) for one in own_examples if answer in one]
    kind = options.kind or (_inferred([*distinct.values()], options) if is_read else None)
    if kind == "number":
        return kind, rating_values(targets)
    if kind not in ("label", "yes_no"):
        return kind, ()
    unified = unify_labels([*targets, *shown])
    for row, label in zip(rows, unified, strict=False):
        row[answer] = label
    return kind, tuple(sorted(set(unified), reverse=kind == "yes_no"))


def _inferred(targets: list[str], options: TaskOptions) -> AnswerKind:
    try:
        return infer_kind(targets)
    except InputError:
        if callable(options.metric):  # It can judge unclear answers as they are.
            return "text"
        raise


def _halves(rows: list[Row], columns: Columns, seed: int) -> tuple[list[Row], list[Row]]:
    """Test rows and example rows, with a question's duplicates all on one side."""
    same: dict[tuple[str, ...], list[int]] = {}
    for position, row in enumerate(rows):
        same.setdefault(tuple(comparable(row[key]) for key in columns.inputs), []).append(position)
    groups = list(same.values())
    drawn = draw((len(groups) + 1) // 2, len(groups), seed=seed, text="split")
    tested = {position for i in drawn for position in groups[i]}
    return [rows[i] for i in sorted(tested)], [row for i, row in enumerate(rows) if i not in tested]


def _item(row: Row, columns: Columns, kind: AnswerKind | None) -> Item:
    given = row[columns.answer]
    target = given if kind in (None, "text", "code", "label") else extract_answer(given, kind)
    if target is None:
        raise InputError(
            f"The answer {given!r} in the column {columns.target!r} cannot be read as {kind}. "
            "Correct it, or choose another kind of answer with --kind."
        )
    typed = given if isinstance(row[_GIVEN], str) else row[_GIVEN]
    return Item(
        {key: row[key] for key in columns.inputs}, target, None, None if typed == target else typed
    )


def _how_it_is_read(columns: Columns, kind: AnswerKind | None, labels: Sequence[str]) -> str:
    reading = f", read as {kind}" if kind else ""
    if kind == "label":
        reading += f": {', '.join(labels[:12])}" + f" and {len(labels) - 12} more" * (
            len(labels) > 12
        )
    return f"Input: {', '.join(columns.inputs.values())}. Answer: {columns.target}{reading}."
