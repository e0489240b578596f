"""Which of a user's columns play which part, and how the prompt spells them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ensprompt_chains import AnswerKind, InputError, Layout
from ensprompt_chains.answers.kinds import ANSWER_KINDS
from ensprompt_chains.prompts.stock import literal
from ensprompt_chains.selectors.fields import names_an_answer
from ensprompt_chains.selectors.holdout import comparable
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.own_prompt import PromptFields
from evaluators.tasks.sources import RowSource

_SAMPLE_SIZE = 500
_INDEX = re.compile("column 1|Unnamed: 0")  # The nameless first column that pandas writes.


class Columns(NamedTuple):
    """Maps from a prompt's variable to the column that fills it."""

    inputs: dict[str, str]
    #: The fields that only examples show. `answer` is one of them.
    outputs: dict[str, str]
    answer: str

    @property
    def target(self) -> str:
        return self.outputs[self.answer]


def named_columns(table: RowSource, options: TaskOptions) -> Columns:
    """The columns that the options name, or else the obvious ones."""
    inputs, target = list(options.inputs), options.target
    if not inputs or target is None:
        every = table.columns()
        taken = {
            name.strip().casefold() for name in (*inputs, target, options.rationale, "id") if name
        }
        rest = [
            name for name in every if name.casefold() not in taken and not _INDEX.fullmatch(name)
        ]
        if target is None:
            answers = [name for name in rest if names_an_answer(name)]
            candidates = answers or (rest if inputs else _likely_answer(table, rest))
            target = candidates[0] if len(candidates) == 1 else None
        if not inputs:
            inputs = [name for name in rest if name != target]
        if target is None or not inputs or (len(inputs) > 1 and not options.inputs):
            raise InputError(
                f"Cannot tell which columns are the input and the answer among {every}. "
                "Name them with --input and --target (in Python, `inputs` and `target`)."
            )
    if options.cot and options.rationale is None:
        raise InputError("CoT needs worked examples. Name their column with --rationale.")
    outputs = [options.rationale, target] if options.cot and options.rationale else [target]
    variables = [_variable(name).casefold() for name in inputs + outputs]
    if len(set(variables)) < len(variables):
        raise InputError(
            f"A column is named twice in {inputs + outputs}. The answer cannot be an input."
        )
    return Columns(
        {_variable(c): c for c in inputs}, {_variable(c): c for c in outputs}, _variable(target)
    )


def _likely_answer(table: RowSource, names: list[str]) -> list[str]:
    """Of two columns, the one whose values recur, or else the second. None if that is unclear."""
    if len(names) != 2:
        return []
    rows = table.sample(names, _SAMPLE_SIZE)
    values = [[comparable(row[name]) for row in rows] for name in names]
    first, second = (len(set(one)) for one in values)
    is_shorter = sum(map(len, values[0])) < sum(map(len, values[1]))
    if 2 * first <= second:
        return names[:1] if is_shorter else []
    return [] if first < 0.9 * second and is_shorter else names[1:]


def columns_for_prompt(table: RowSource, fields: PromptFields, options: TaskOptions) -> Columns:
    """The columns that fill a user's own prompt."""
    if options.inputs and len(options.inputs) != len(fields.inputs):
        raise InputError(
            f"The prompt takes {list(fields.inputs)}; `inputs` names {list(options.inputs)}."
        )
    present = {name.casefold() for name in options.inputs or table.columns()}
    inputs = {
        key: key if key.casefold() in present else field for key, field in fields.inputs.items()
    }
    if options.inputs:
        others = iter(
            c for c in options.inputs if c.casefold() not in {k.casefold() for k in inputs}
        )
        inputs = {key: key if key.casefold() in present else next(others) for key in inputs}
    every = {name.casefold() for name in table.columns()}
    inputs |= {key: key for key in fields.optional if key.casefold() in every}
    outputs = {name: name for name in fields.shown if name not in fields.inputs.values()}
    return Columns(
        inputs, outputs | {fields.answer: options.target or fields.answer}, fields.answer
    )


def default_layout(
    columns: Columns, kind: AnswerKind | None, labels: Sequence[str], options: TaskOptions
) -> Layout:
    """One `Column: value` line per column, under the user's instruction or a plain one."""
    instruction = options.instruction
    if instruction is None:
        wanted = ANSWER_KINDS[kind or "text"].instruction(labels)
        instruction = f"Instruction: Read the input and {wanted}."
    lines = {
        variable: f"{literal(column[:1].upper() + column[1:]).replace('_', ' ')}: {{{variable}}}"
        for variable, column in (columns.inputs | columns.outputs).items()
    }
    cue = lines[next(iter(columns.outputs))].rpartition(" {")[0]
    return Layout(
        prefix=literal(instruction),
        example="\n".join(lines.values()),
        suffix="\n".join([*(lines[variable] for variable in columns.inputs), cue]),
        reply_end="" if options.cot else None,
    )


def _variable(column: str) -> str:
    """A column's name as one that a template can hold."""
    name = re.sub(r"[.\[\]{}:!]", "_", column.strip())
    return f"column_{name}" if name.isdigit() or name in ("", "stop", "self") else name
