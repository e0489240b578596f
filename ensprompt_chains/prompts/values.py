"""How a field that is not text appears in a prompt: as JSON, never as Python's repr."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any, Literal

from langchain_core.messages import BaseMessage, convert_to_openai_messages
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ensprompt_chains.answers.objects import to_json
from ensprompt_chains.answers.options import lettered
from ensprompt_chains.files.messages import is_conversation, read_message

Style = Literal["options", "transcript"]


class _JsonDict(dict[str, Any]):
    def __str__(self) -> str:
        return to_json(plain_json(self))


class _JsonList(list[Any]):
    def __str__(self) -> str:
        return to_json(plain_json(self))


def shown_as_json(value: Any) -> Any:
    """A dict, list or object that prints as JSON. Jinja and placeholders can still look inside."""
    if isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type)):
        value = plain_json(value)
    if isinstance(value, Mapping):
        return _JsonDict(value)
    return _JsonList(value) if isinstance(value, list) else value


def _transcript(messages: Any) -> str:
    if not is_conversation(messages):
        return str(messages or "(none)")
    turns = map(read_message, messages)
    return "\n".join(f"({one.role}) {shown_as_json(one.calls or one.text)}" for one in turns)


#: Other ways than JSON to show a list.
STYLES: dict[Style, Callable[[Any], str]] = {"options": lettered, "transcript": _transcript}


def plain_json(value: Any) -> Any:
    """The value in JSON's types. Fields go by the names that the class's schema gives them."""
    if isinstance(value, BaseMessage):
        return convert_to_openai_messages(value)
    if isinstance(value, Mapping):
        value = {key: plain_json(one) for key, one in value.items()}
    elif isinstance(value, list):
        return list(map(plain_json, value))
    return to_jsonable_python(value, by_alias=True, fallback=str)
