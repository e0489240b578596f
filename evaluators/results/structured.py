"""The answer in an output that is no text, where the targets are objects, sets or tool calls."""

from typing import Any

from ensprompt_chains import extract_answer
from ensprompt_chains.answers.kinds import ANSWER_KINDS
from ensprompt_chains.files.messages import tool_calls_in
from ensprompt_chains.prompts.values import plain_json
from evaluators.store.rows import TaskRow
from evaluators.tasks.task import Item


def structured_answer(output: Any, task: TaskRow, item: Item) -> str | None:
    """In canonical form, or None if the output has the wrong shape."""
    kind = task.kind or "object"
    value = plain_json(output)
    if isinstance(value, dict) and value.keys() == {"raw", "parsed", "parsing_error"}:
        value = value["parsed"]  # From `with_structured_output(include_raw=True)`.
    if kind != "tool_calls":
        value = _unwrapped(value, task, item)
    if isinstance(value, str):
        return extract_answer(value, kind, task.labels)
    read = ANSWER_KINDS[kind].from_value
    return read(value, task.labels or ()) if read else None


def _unwrapped(value: Any, task: TaskRow, item: Item) -> Any:
    """The arguments of a lone tool call, or the field that holds the answer."""
    calls = tool_calls_in(value) if isinstance(value, list) else None
    if calls and len(calls) == 1 and not item.target.startswith("[{"):
        value = calls[0]["args"]
    if not isinstance(value, dict):
        return value
    name = task.answer_column or ""
    if task.kind == "label_set":
        own = [one for key, one in value.items() if key not in item.inputs]
        return value.get(name, own[0] if len(own) == 1 else value)
    # An object may have a field that is named as its column, too.
    is_wrapped = isinstance(value.get(name), dict | list) and f'"{name}":' not in item.target
    return value[name] if is_wrapped else value
