"""A task from a user's own rows."""

from collections.abc import Callable
from typing import Any

from ensprompt_chains import InputError, Layout, Pool, Recipe, Selection
from ensprompt_chains.answers.kinds import ANSWER_KINDS
from ensprompt_chains.answers.objects import to_json
from ensprompt_chains.answers.options import option_texts
from ensprompt_chains.classification.label_sets import separator_of
from ensprompt_chains.files.values import written_in
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS
from ensprompt_chains.prompts.chat_layout import ChatLayout
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.column_roles import check_header
from ensprompt_chains.selectors.holdout import comparable
from evaluators.tasks.choices import as_letters
from evaluators.tasks.columns import Columns, columns_for_prompt, default_layout, named_columns
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.own_prompt import fields_in
from evaluators.tasks.schemas import with_types
from evaluators.tasks.sources import RowSource, row_sources
from evaluators.tasks.targets import Answers, Target, settle_answers
from evaluators.tasks.task import Item, OwnExamples, Task, sampled

Row = dict[str, Any]

# Holds a row's `Target`, until the row becomes an item or an example.
_TARGET = "\0target"
# With a limit on the items, a data set with millions of rows is not read whole. These sizes do
# not follow the limit, so that a larger one still extends a smaller one.
_POOL_SAMPLE, _TEST_SAMPLE = 100_000, 20_000
# A file of up to this many rows is not halved: each row is held out of its own prompt.
_MAX_LEAVE_ONE_OUT_ROWS = 200
EVERY_ROW_IS_TESTED = "Every row is tested, with the other rows as its examples."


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
    test = _read(table, columns, size, options, as_examples=is_split)
    # Even a pool that no prompt draws on says which answers there are.
    pool = (
        _read(example_table, columns, pool_size, options, as_examples=needs_pool)
        if example_table
        else []
    )
    if not own and options.target is None:
        given = (row[columns.answer] for row in test)
        check_header(columns.target, given, table=table.name, option="--target")
    if columns.target == "outputs" and table.has_outputs_in_columns:
        objects = with_types([row[columns.answer] for row in test + pool], options.json_schema)
        for row, value in zip(test + pool, objects, strict=True):
            row[columns.answer] = value
    own_examples = own.examples if own else []
    answers = _settle_answers(test + pool, own_examples if own else None, columns, options)
    kind, labels = answers.kind, answers.labels
    if own:
        for row in test + pool:
            row.update({field: [] for field in own.messages if row.get(field) == ""})
            row.update({field: row[variable] for variable, field in own.inputs.items()})
    notes = [f"Input: {', '.join(columns.inputs.values())}. Answer: {answers}.", *answers.warnings]
    notes += [note for source in (table, example_table) if source for note in source.notes]
    if table.split:
        notes.append(f"The test items are the {table.split} split.")
    halves = len(test) > _MAX_LEAVE_ONE_OUT_ROWS if options.halve is None else options.halve
    if is_split and not halves:
        pool = test
        notes.append(EVERY_ROW_IS_TESTED)
    elif is_split:
        total, (test, pool) = len(test), _halves(test, columns, options.seed)
        notes.append(f"Seed {options.seed} set {len(pool)} of the {total} rows aside as examples.")
    elif not needs_pool:
        pool = []
        if own and options.examples is not None:
            notes.append("The prompt has its own examples. Name `selectors` to draw on `examples`.")
    layout = (
        Layout.of(options.prompt) or ChatLayout.of(options.prompt)
        if own
        else default_layout(table, columns, answers, options)
    )
    query_keys = [key for key in columns.inputs if not own or key not in own.messages]
    items = _items(test, columns, answers, options)
    # An object's other answer may be itself, without its schema's defaults.
    if options.json_schema is None and (several := sum(bool(item.alternatives) for item in items)):
        notes.append(f"{several:,} items have several answers, of which any is right.")
    longest = max(len(item.target) for item in items)
    return Task(
        name=table.name,
        items=sampled(items, options.limit, options.seed),
        pool=_as_pool(pool),
        held_back=_as_pool(test) if is_split and pool is not test else (),
        recipe=Recipe(
            layout=layout,
            selection=Selection(input_keys=tuple(query_keys or columns.inputs), language="en"),
            cot=options.cot,
            kind=kind,
            labels=None if kind == "yes_no" else labels or None,
            schema=answers.schema,
            choices_key=columns.choices if kind == "choice" else None,
            max_tokens=longest // 2 if longest // 2 > DEFAULT_MAX_TOKENS else None,
        ),
        answer_column=columns.target,
        answer_key=columns.answer,
        instruction=options.instruction,
        selectors=() if own else ("random", "bm25"),
        sources={"own": OwnExamples(own_examples, options.prompt)} if own else {},
        notes=notes,
    )


def _as_pool(rows: list[Row]) -> Pool:
    return Pool({key: row[key] for key in row if key != _TARGET} for row in rows)


def _read(
    table: RowSource, columns: Columns, size: int | None, options: TaskOptions, *, as_examples: bool
) -> list[Row]:
    outputs = columns.outputs if as_examples else {columns.answer: columns.target}
    given = table.rows(
        [*outputs.values()],
        any_of=[*columns.inputs.values()],
        size=size,
        seed=options.seed,
        allows_no_answer=options.kind == "label_set",
    )
    return [
        {field: row[name] for field, name in (columns.inputs | outputs).items()} for row in given
    ]


def _question(row: Row, columns: Columns) -> tuple[str, ...]:
    return tuple(comparable(row[key]) for key in columns.inputs)


def _settle_answers(
    rows: list[Row], own_examples: list[Row] | None, columns: Columns, options: TaskOptions
) -> Answers:
    """The kind of answer. Each row gets its `Target`, and its answer as an example shows it."""
    given = [row[columns.answer] for row in rows]
    known = [one[columns.answer] for one in own_examples or () if columns.answer in one]
    answers = _choices(rows, columns, has_own_prompt=own_examples is not None)
    if answers is None:
        questions = [_question(row, columns) for row in rows]
        answers = settle_answers(given, questions, known, columns.target, options)
    # A user's own prompt goes on showing options and label sets in the way that it did.
    keeps_spelling = own_examples is not None and answers.kind in ("choice", "label_set")
    for row, value, target in zip(rows, given, answers.targets, strict=True):
        row[_TARGET], row[columns.answer] = target, value if keeps_spelling else target.shown
    # Where its examples hold text, a stock template would print new ones as reprs.
    if write := _writer_like([one for one in known if isinstance(one, str)], answers):
        for row in rows:
            value = row[columns.answer]
            row[columns.answer] = value if isinstance(value, str) else write(value)
    return answers


def _writer_like(texts: list[str], answers: Answers) -> Callable[[Any], str] | None:
    """What writes a list or an object in the way of these answers from a user's own examples."""
    if not texts or answers.kind not in ("object", "tool_calls", "label_set"):
        return None
    if answers.kind == "object" or any(written_in(text) is not None for text in texts):
        return to_json
    if answers.kind == "tool_calls":  # Other text is a reply that calls nothing.
        return None
    joint = separator_of(texts, "labels") or ";"
    joint += " " * all(f"{joint} " in text for text in texts if joint in text)
    return lambda labels: joint.join(map(str, labels)) or ANSWER_KINDS["label_set"].show([])


def _choices(rows: list[Row], columns: Columns, *, has_own_prompt: bool) -> Answers | None:
    if columns.choices is None:
        return None
    column = columns.inputs[columns.choices]
    written = [str(row[columns.answer]).strip() for row in rows]
    letters, way = as_letters(written, [row[columns.choices] for row in rows], column)
    if has_own_prompt and "index" in way:  # Its examples teach the model to answer with one.
        return None
    targets = [Target(letter, (letter,)) for letter in letters]
    return Answers("choice", targets, column=f"{columns.target} (one of the {column}, by {way})")


def _halves(rows: list[Row], columns: Columns, seed: int) -> tuple[list[Row], list[Row]]:
    """Test rows and example rows, with a question's duplicates all on one side."""
    same: dict[tuple[str, ...], list[int]] = {}
    for position, row in enumerate(rows):
        same.setdefault(_question(row, columns), []).append(position)
    groups = list(same.values())
    drawn = draw((len(groups) + 1) // 2, len(groups), seed=seed, text="split")
    tested = {position for i in drawn for position in groups[i]}
    return [rows[i] for i in sorted(tested)], [row for i, row in enumerate(rows) if i not in tested]


def _items(rows: list[Row], columns: Columns, answers: Answers, options: TaskOptions) -> list[Item]:
    """Each row of a question accepts the answers of all its rows."""
    questions = [_question(row, columns) for row in rows]
    own = [list(map(answers.canonical, row[_TARGET].accepted)) for row in rows]
    accepted: dict[tuple[str, ...], dict[str, None]] = {}
    for question, texts in zip(questions, own, strict=True):
        accepted.setdefault(question, {}).update(dict.fromkeys(texts))
    spread = {
        one for one, texts in zip(questions, own, strict=True) if accepted[one].keys() - texts
    }
    if answers.kind == "label" and not options.kind and 2 * len(spread) > len(accepted):
        raise InputError(
            f"Most inputs come on several rows, with different labels in {columns.target!r}. Pass "
            "--kind label_set if an answer needs all of them, or --kind label if any one is right."
        )
    # A user's chain knows a column by its own name, which a template's variable may not spell.
    renamed = {} if options.prompt else {name: key for key, name in columns.inputs.items()}
    fields = {key: key for key in columns.inputs} | renamed
    items = []
    for row, question, (target, *_) in zip(rows, questions, own, strict=True):
        given = row[_TARGET].shown if row[_TARGET].given is None else row[_TARGET].given
        lists_options = columns.choices and answers.kind == "choice"
        items.append(
            Item(
                {name: row[key] for name, key in fields.items()},
                target,
                option_texts(row[columns.choices or ""]) if lists_options else None,
                None if given == target else given,
                tuple(one for one in accepted[question] if one != target),
            )
        )
    return items
