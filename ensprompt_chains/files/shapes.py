"""Records that hold an example in a known shape: chat logs and LangSmith examples.

A record keeps its fields. Those that a prompt needs are added in front of them.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .columns import by_folded_key
from .messages import Message, in_openai_form, is_conversation, read_message, role_of

Example = dict[str, Any]

_LOG_KEYS = ("messages", "conversations", "conversation")
# Beside one of these, a conversation is the input of an example, and not the whole of it.
_EXAMPLE_KEYS = {"answer", "label", "labels", "question", "query", "rating", "target", "text"}
_CHAT_FIELDS = ("input", "output", "system", "history")
_LANGSMITH_COLUMN = re.compile(r"(input|output)s?[_.](.+)", re.I)
_LANGSMITH_EXTRA = re.compile(
    r"id|name|splits?|(created|modified)_at|(dataset|example|source_run)_\w+|metadata([_.].+)?",
    re.I,
)


class Shape(NamedTuple):
    """The fields that a record's shape gives, and the parts that they play."""

    fields: Example
    inputs: tuple[str, ...]
    #: Empty for an example that has no answer yet.
    target: str
    #: Inputs that set the scene, which examples are not matched on.
    context: tuple[str, ...] = ()


def shape_of(record: Mapping[str, Any]) -> Shape | None:
    """None for a plain row. The same for a record before and after `reshaped`."""
    return _langsmith(record) or _chat_log(record) or _langsmith_columns(record)


def table_shape(records: Sequence[Mapping[str, Any]]) -> Shape | None:
    """The first record's shape, with the inputs of all the records and the target they share."""
    if not (first := shape_of(records[0])):
        return None
    shapes = list(filter(None, map(shape_of, records)))
    inputs = tuple(dict.fromkeys(name for one in shapes for name in one.inputs))
    targets = {one.target for one in shapes if one.target}
    return first._replace(inputs=inputs, target=targets.pop() if len(targets) == 1 else "outputs")


def reshaped(record: Mapping[str, Any], convert: Callable[[Any], Any] = lambda one: one) -> Example:
    """The record after the fields of its shape, each of which goes through `convert`."""
    shape = shape_of(record)
    if shape is None or shape.fields.keys() <= record.keys():
        return dict(record)
    added = {name: convert(value) for name, value in shape.fields.items()}
    return added | {name: value for name, value in record.items() if name not in added}


def _chat_log(record: Mapping[str, Any]) -> Shape | None:
    fields = by_folded_key(record)
    log = next((fields[key] for key in _LOG_KEYS if is_conversation(fields.get(key))), None)
    has_own_fields = fields.keys() & {*_EXAMPLE_KEYS, "input", "output"}
    if log is None or (has_own_fields and tuple(fields)[:4] != _CHAT_FIELDS):
        return None
    messages = list(map(read_message, log))
    system = fields.get("system")
    if system and isinstance(system, str) and messages[0].role != "system":
        messages.insert(0, Message("system", system, [], []))
    shape = _last_exchange(messages)
    if shape and "messages" in record:
        del shape.fields["messages"]  # A prompt may show the log as it is.
    return shape


def _last_exchange(messages: list[Message]) -> Shape | None:
    """The last user message that was answered, and the first reply to it."""
    turns = [one for one in messages if one.role != "system"]
    roles = [turn.role for turn in turns]
    answered = [
        i
        for i in range(len(turns) - 1)
        if roles[i : i + 2] == ["user", "assistant"] and turns[i + 1].is_endorsed
    ]
    if not answered:
        return None
    asked, reply = turns[answered[-1] : answered[-1] + 2]
    fields = {
        "input": asked.text,
        "output": reply.calls or reply.text,
        "system": "\n\n".join(one.text for one in messages if one.role == "system"),
        "history": in_openai_form(turns[: answered[-1]]),
        "messages": in_openai_form(messages),
    }
    return Shape(fields, ("input",), "output", ("system", "history"))


def _langsmith(record: Mapping[str, Any]) -> Shape | None:
    fields = by_folded_key(record)
    inputs, outputs = fields.get("inputs"), fields.get("outputs", False)
    if not isinstance(inputs, Mapping) or not (
        isinstance(outputs, Mapping) or outputs in (None, "")
    ):
        return None
    shape = _from_parts(inputs, outputs or {})
    return shape if isinstance(outputs, Mapping) else shape._replace(target="")


def _langsmith_columns(record: Mapping[str, Any]) -> Shape | None:
    """The CSV export, whose columns are `input_question`, `output_answer` and the like."""
    parts: dict[str, Example] = {"input": {}, "output": {}}
    others = set()
    for name, value in record.items():
        if column := _LANGSMITH_COLUMN.fullmatch(str(name)):
            parts[column[1].lower()][column[2]] = value
        elif not _LANGSMITH_EXTRA.fullmatch(str(name)):
            others.add(name)
    if not all(parts.values()) or parts["input"].keys() & parts["output"].keys():
        return None
    shape = _from_parts(parts["input"], parts["output"])
    if shape.target == "outputs":
        shape.fields["outputs"] = {k: one for k, one in parts["output"].items() if one != ""}
    return shape if others <= shape.fields.keys() else None


def _from_parts(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Shape:
    log = [one for one in inputs.values() if is_conversation(one)]
    reply = _reply_in(outputs)
    if len(log) == 1 and reply and by_folded_key(inputs).keys() <= {*_LOG_KEYS, "input", "tools"}:
        asked, replied = (list(map(read_message, one)) for one in (log[0], reply))
        # A graph's output repeats its input.
        is_whole = any(one.role == "user" for one in replied)
        if shape := _last_exchange(replied if is_whole else asked + replied):
            return shape
    taken = {"inputs", "outputs", *(inputs.keys() & outputs.keys())}
    asked_for, answers = (
        {f"{side}.{key}" if key in taken else key: one for key, one in part.items()}
        for side, part in (("inputs", inputs), ("outputs", outputs))
    )
    target = next(iter(answers)) if len(answers) == 1 else "outputs"
    return Shape(asked_for | answers, tuple(asked_for), target)


def _reply_in(outputs: Mapping[str, Any]) -> list[Any]:
    """The messages in the outputs of a chat model or an agent."""
    choices = outputs.get("choices")
    first = choices[0] if isinstance(choices, list) and choices else None
    for one in (outputs, *(first if isinstance(first, Mapping) else outputs).values()):
        if role_of(one) or is_conversation(one):
            return one if isinstance(one, list) else [one]
    return []
