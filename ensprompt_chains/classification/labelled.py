"""A user's labelled examples, from a file or from memory, and the parts that their columns play."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

from ensprompt_chains.classification.label_sets import are_label_sets
from ensprompt_chains.classification.settings import TargetKind
from ensprompt_chains.errors import InputError
from ensprompt_chains.files import as_examples, read_rows
from ensprompt_chains.files.columns import spellings, value_at
from ensprompt_chains.files.shapes import table_shape
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.column_roles import check_header, inputs_and_target
from ensprompt_chains.selectors.fields import key_names

Source = Iterable[Mapping[str, Any]] | str | PathLike[str]


class Labelled(NamedTuple):
    examples: list[Example]
    input_keys: tuple[str, ...]
    target: str
    kind: TargetKind


def read_labelled(
    source: Source, input_keys: Sequence[str] | None, target: str | None, kind: TargetKind | None
) -> Labelled:
    """What is not given is inferred. The columns are those that a comparison would take."""
    named_inputs = key_names(input_keys or ())
    named = named_inputs if target is None else (*named_inputs, target)
    if isinstance(source, str | PathLike):
        path, examples = source, read_rows(source, named, required=())
    else:
        path, examples = None, _in_memory(source, named)
    inputs, column = inputs_and_target(
        examples,
        table_shape(examples),
        named_inputs,
        target,
        remedy="Name them with `input_keys` and `target`.",
    )
    targets = [value_at(example, column) for example in examples]
    if target is None:
        check_header(column, targets, table="the table", option="`target`")
    kind = kind or ("label_set" if are_label_sets(targets, column) else "label")
    # One of several inputs may be blank, and a blank set has no labels.
    required = (inputs if len(inputs) == 1 else []) + ([column] if kind == "label" else [])
    if path and any(example[key] == "" for example in examples for key in required):
        read_rows(path, named, required=required)  # Only the reader knows the lines.
    return Labelled(examples, tuple(inputs), column, kind)


def _in_memory(source: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> list[Example]:
    """With these columns spelled as given, as a file's are."""
    rows = list(as_examples(source))
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError('Give the examples as dicts, such as {"text": ..., "label": ...}.')
    given = {name: wanted for wanted, name in spellings(columns, rows).items()}
    return [{given.get(name, name): value for name, value in row.items()} for row in rows]
