"""Which of a user's columns play which part, and how the prompt spells them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ensprompt_chains import InputError, Layout
from ensprompt_chains.answers.code import targets_are_code
from ensprompt_chains.answers.kinds import ANSWER_KINDS
from ensprompt_chains.prompts.layout import cue_for, variable_for
from ensprompt_chains.prompts.stock import literal
from ensprompt_chains.prompts.values import Style
from ensprompt_chains.selectors.fields import names_an_answer
from ensprompt_chains.selectors.holdout import comparable
from evaluators.tasks.choices import COLUMN_NAMES
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.own_prompt import PromptFields
from evaluators.tasks.sources import RowSource
from evaluators.tasks.targets import Answers

_SAMPLE_SIZE = 500
_INDEX = re.compile("column 1|Unnamed: 0")  # The nameless first column that pandas writes.
_NUMBER = re.compile(r"[-+$€£%\d., ]+")
_INPUT_NAMES = {
    "body", "description", "input", "instruction", "message", "prompt", "query", "question",
    "request", "review", "sentence", "source", "text", "ticket", "utterance",
}  # fmt: skip


class Columns(NamedTuple):
    """Maps from a prompt's variable to the column that fills it."""

    inputs: dict[str, str]
    #: The fields that only examples show. `answer` is one of them.
    outputs: dict[str, str]
    answer: str
    #: The input that lists each question's options.
    choices: str | None = None

    @property
    def target(self) -> str:
        return self.outputs[self.answer]


def named_columns(table: RowSource, options: TaskOptions) -> Columns:
    """The columns that the options name, or else the obvious ones."""
    inputs, target = list(options.inputs), options.target
    if (not inputs or target is None) and (shape := table.shape):
        # Earlier turns and a system prompt are inputs only where they differ from row to row.
        context = [name for name in shape.context if _varies(table.values(name))]
        inputs, target = inputs or [*context, *shape.inputs], target or shape.target
    choices = _choices_column(table, options)
    if not inputs or target is None:
        every = table.columns()
        taken = {
            name.strip().casefold()
            for name in (*inputs, target, choices, options.rationale, "id")
            if name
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
        if (
            target is None
            or not inputs
            or (len(inputs) > 1 and not (options.inputs or table.shape))
        ):
            raise InputError(
                f"Cannot tell which columns are the input and the answer among {every}. "
                "Name them with --input and --target (in Python, `inputs` and `target`)."
            )
    if choices:
        choices = next((name for name in inputs if name.casefold() == choices.casefold()), choices)
        inputs = list(dict.fromkeys([*inputs, choices]))
    if options.cot and options.rationale is None:
        raise InputError("CoT needs worked examples. Name their column with --rationale.")
    outputs = [options.rationale, target] if options.cot and options.rationale else [target]
    variables = [variable_for(name).casefold() for name in inputs + outputs]
    if len(set(variables)) < len(variables):
        raise InputError(
            f"A column is named twice in {inputs + outputs}. The answer cannot be an input."
        )
    return Columns(
        {variable_for(c): c for c in inputs},
        {variable_for(c): c for c in outputs},
        variable_for(target),
        choices and variable_for(choices),
    )


def _varies(values: Sequence[Any]) -> bool:
    return any(one != values[0] or (one and not isinstance(one, str)) for one in values)


def _choices_column(table: RowSource, options: TaskOptions) -> str | None:
    """The column that the user names, or one that is named like options and holds lists."""
    if options.choices or options.kind not in (None, "choice"):
        return options.choices
    for name in table.columns():
        if name.casefold() in COLUMN_NAMES and name.casefold() != (options.target or "").casefold():
            values = (row[name] for row in table.sample([name], _SAMPLE_SIZE))
            if all(isinstance(one, list | tuple | dict) and len(one) > 1 for one in values):
                return name
    return None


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
    is_label = 2 * second <= first
    if not is_label and _may_be_the_input(rows, *names):
        return []
    return [] if first < 0.9 * second and is_shorter else names[1:]


def _may_be_the_input(rows: Sequence[dict[str, Any]], first: str, second: str) -> bool:
    """Whether the second column is words, and is named like an input or follows data."""
    texts = [row[second] for row in rows if row[second]]
    if not all(isinstance(one, str) for one in texts) or targets_are_code(texts):
        return False
    follows_data = all(
        not isinstance(row[first], str) or _NUMBER.fullmatch(row[first]) for row in rows
    )
    is_prose = 2 * sum(" " in one for one in texts) > len(texts)
    return second.casefold() in _INPUT_NAMES or (follows_data and is_prose)


def columns_for_prompt(table: RowSource, fields: PromptFields, options: TaskOptions) -> Columns:
    """The columns that fill a user's own prompt."""
    if options.inputs and len(options.inputs) != len(fields.inputs):
        raise InputError(
            f"The prompt takes {list(fields.inputs)}; `inputs` names {list(options.inputs)}."
        )
    every = {name.casefold() for name in table.columns()}
    if shape := table.shape:  # Its fields have names that the user did not choose.
        is_unmatched = every.isdisjoint(
            map(str.casefold, (*fields.inputs, *fields.inputs.values()))
        )
        if is_unmatched and not options.inputs and len(fields.inputs) == len(shape.inputs) == 1:
            options = options.model_copy(update={"inputs": shape.inputs})
        if fields.answer.casefold() not in every and not options.target:
            options = options.model_copy(update={"target": shape.target})
    present = {name.casefold() for name in options.inputs or table.columns()}
    inputs = {
        key: key if key.casefold() in present else field for key, field in fields.inputs.items()
    }
    if options.inputs:
        others = iter(
            c for c in options.inputs if c.casefold() not in {k.casefold() for k in inputs}
        )
        inputs = {key: key if key.casefold() in present else next(others) for key in inputs}
    inputs |= {key: key for key in fields.optional if key.casefold() in every}
    outputs = {name: name for name in fields.shown if name not in fields.inputs.values()}
    outputs[fields.answer] = options.target or fields.answer
    choices = (_choices_column(table, options) or "").casefold()
    listing = next((key for key, name in inputs.items() if name.casefold() == choices), None)
    return Columns(inputs, outputs, fields.answer, listing)


def default_layout(
    table: RowSource, columns: Columns, answers: Answers, options: TaskOptions
) -> Layout:
    """One `Column: value` line per column, under the user's instruction or a plain one."""
    instruction = options.instruction
    is_chat = table.shape is not None and bool(table.shape.context)
    if instruction is None and is_chat and "system" not in columns.inputs:
        instruction = table.values("system")[0] or None
    if instruction is None:
        wanted = ANSWER_KINDS[answers.kind or "text"].instruction(answers.labels)
        instruction = f"Instruction: Read the input and {wanted}."
    shown_as: dict[str, Style] = {columns.choices: "options"} if columns.choices else {}
    if is_chat and "history" in columns.inputs:
        shown_as["history"] = "transcript"
    lines = {
        variable: cue_for(column) + ("\n" if variable in shown_as else " ") + f"{{{variable}}}"
        for variable, column in (columns.inputs | columns.outputs).items()
    }
    cue = cue_for(next(iter(columns.outputs.values())))
    return Layout(
        prefix=literal(instruction),
        example="\n".join(lines.values()),
        suffix="\n".join([*(lines[variable] for variable in columns.inputs), cue]),
        reply_end="" if options.cot else None,
        shown_as=shown_as or None,
    )
