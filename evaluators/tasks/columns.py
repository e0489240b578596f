"""Which of a user's columns play which part, and how the prompt spells them."""

from typing import NamedTuple

from ensprompt_chains import InputError, Layout
from ensprompt_chains.answers.kinds import ANSWER_KINDS
from ensprompt_chains.prompts.layout import cue_for, variable_for
from ensprompt_chains.prompts.stock import literal
from ensprompt_chains.prompts.values import Style
from ensprompt_chains.selectors.column_roles import inputs_and_target, sample_of
from evaluators.tasks.choices import COLUMN_NAMES
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.own_prompt import PromptFields
from evaluators.tasks.sources import RowSource
from evaluators.tasks.targets import Answers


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
    choices = _choices_column(table, options)
    inputs, target = inputs_and_target(
        table.as_given,
        table.shape,
        options.inputs,
        options.target,
        others=[name for name in (choices, options.rationale) if name],
        remedy="Name them with --input and --target (in Python, `inputs` and `target`).",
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


def _choices_column(table: RowSource, options: TaskOptions) -> str | None:
    """The column that the user names, or one that is named like options and holds lists."""
    if options.choices or options.kind not in (None, "choice"):
        return options.choices
    for name in table.columns():
        if name.casefold() in COLUMN_NAMES and name.casefold() != (options.target or "").casefold():
            values = (row[name] for row in sample_of(table.as_given, [name]))
            if all(isinstance(one, list | tuple | dict) and len(one) > 1 for one in values):
                return name
    return None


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
