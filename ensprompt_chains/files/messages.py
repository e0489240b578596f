"""Chat messages and tool calls, from the spellings that logs have them in."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InputError
from .columns import by_folded_key

ToolCall = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "chatgpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
    "function_call": "function_call",  # ShareGPT's turn whose text is a call.
}
_ARGUMENT_KEYS = ("args", "arguments", "parameters", "input")
_CALL_KEYS = {*_ARGUMENT_KEYS, "name", "function", "id", "call_id", "index", "type", "result"}
_CALL_TYPES = ("function", "function_call", "tool_call", "tool_use")


class Message(NamedTuple):
    role: str
    content: Any
    calls: list[ToolCall]
    #: The ids of an assistant's calls, or that of the call which a tool answers.
    ids: list[str | None]
    #: False for a reply that a fine-tuning file marks, by a weight of 0, as not to be learned.
    is_endorsed: bool = True

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return str(self.content).strip()
        parts = (one.get("text") if isinstance(one, Mapping) else one for one in self.content)
        return "\n".join(part for part in parts if isinstance(part, str)).strip()


def tool_calls_in(value: Any) -> list[ToolCall] | None:
    """`[{"name": ..., "args": {...}}]` from a call, a list or a message. None if it is no call."""
    if not isinstance(value, Mapping | list | tuple):
        value = getattr(value, "tool_calls", None)
    elif isinstance(value, Mapping):
        value = by_folded_key(value).get("tool_calls", [value])
    if not isinstance(value, list | tuple):
        return None
    calls = [call for one in value if (call := _tool_call(one))]
    return calls if len(calls) == len(value) else None


def holds_only_calls(value: Any) -> bool:
    """Whether it is tool calls. An object with a name and parameters among other fields is none."""
    if tool_calls_in(value) is None:
        return False
    items = value if isinstance(value, list | tuple) else [value]
    return all(
        one.keys() <= _CALL_KEYS or "tool_calls" in one or one.get("type") in _CALL_TYPES
        for one in (by_folded_key(item) for item in items if isinstance(item, Mapping))
    )


def _tool_call(value: Any) -> ToolCall | None:
    fields = by_folded_key(value) if isinstance(value, Mapping) else {}
    if isinstance(fields.get("function"), Mapping):
        fields = by_folded_key(fields["function"])
    key = next((key for key in _ARGUMENT_KEYS if key in fields), None)
    if key is None or not isinstance(fields.get("name"), str):
        return None
    arguments = _decoded(fields[key] or {})
    return {"name": fields["name"], "args": arguments} if isinstance(arguments, dict) else None


def _decoded(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return None


def _fields(message: Any) -> dict[str, Any]:
    if not isinstance(message, Mapping):
        return dict(message) if hasattr(message, "additional_kwargs") else {}
    fields = by_folded_key(message)
    # LangChain's two serialised forms, which LangSmith keeps.
    inner = fields.get("data") or fields.get("kwargs")
    return fields | by_folded_key(inner) if isinstance(inner, Mapping) else fields


def role_of(message: Any) -> str | None:
    """`system`, `user`, `assistant`, `tool` or `function_call`; None for what is no message."""
    fields = _fields(message)
    name = fields.get("role") or fields.get("from") or fields.get("type")
    has_body = fields.keys() & {"content", "tool_calls", "function_call"} or (
        # {"type": "model", "value": "Golf"} is an entity, and no turn of ShareGPT's.
        "value" in fields and fields.keys() & {"role", "from"}
    )
    return _ROLES.get(name.strip().casefold()) if isinstance(name, str) and has_body else None


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(role_of, value))


def read_message(message: Any) -> Message:
    fields, role = _fields(message), role_of(message) or "user"
    content = next((fields[key] for key in ("content", "value") if fields.get(key) is not None), "")
    given = fields.get("tool_calls") or fields.get("function_call") or []
    if role == "function_call":
        role, content, given = "assistant", "", _decoded(content)
    elif isinstance(content, list) and (used := list(filter(_is_tool_use, content))):
        content, given = [block for block in content if not _is_tool_use(block)], used
    calls = tool_calls_in(given)
    if calls is None:
        raise InputError(
            "A tool call lacks a name, or its arguments are not a JSON object. Correct it."
        )
    if role == "tool":
        return Message(role, content, [], [fields.get("tool_call_id")])
    ids = [one.get("id") for one in (given if isinstance(given, list) else [given])]
    return Message(role, content, calls, ids, fields.get("weight") != 0)


def _is_tool_use(block: Any) -> bool:
    return isinstance(block, Mapping) and block.get("type") == "tool_use"


def in_openai_form(messages: list[Message]) -> list[dict[str, Any]]:
    """Dicts that a `MessagesPlaceholder` takes. Calls and their results get any id they lack."""
    turns: list[dict[str, Any]] = []
    waiting: list[str] = []
    for position, message in enumerate(messages):
        turn = {"role": message.role, "content": message.content}
        if message.calls:
            waiting = [one or f"call_{position}_{i}" for i, one in enumerate(message.ids)]
            turn["tool_calls"] = list(map(_openai_call, waiting, message.calls))
        elif message.role == "tool":
            turn["tool_call_id"] = message.ids[0] or (waiting.pop(0) if waiting else "call")
        turns.append(turn)
    return turns


def _openai_call(id: str, call: ToolCall) -> dict[str, Any]:
    arguments = json.dumps(call["args"], ensure_ascii=False, default=str)
    return {
        "id": id,
        "type": "function",
        "function": {"name": call["name"], "arguments": arguments},
    }
