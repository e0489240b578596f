"""Examples whose answer is tool calls or messages, as turns that every provider accepts."""

from base64 import b32encode
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)
from pydantic import RootModel
from xxhash import xxh3_64_digest

from ensprompt_chains.errors import InputError
from ensprompt_chains.files.messages import (
    holds_only_calls,
    in_openai_form,
    is_conversation,
    read_message,
    tool_calls_in,
)
from ensprompt_chains.prompts.values import plain_json, shown_as_json

#: Providers refuse a call that has no result.
DEFAULT_RESULT = "OK"
_ID_LENGTH = 9  # Mistral takes exactly nine letters and digits.


def example_turns(
    formatted: Sequence[BaseMessage], values: Iterable[Any], position: int
) -> list[BaseMessage]:
    """An example's turns. An AI turn that just shows messages or calls gives way to them."""
    try:
        shown = {str(shown_as_json(one)): one for one in values if not isinstance(one, str)}
        turns: list[BaseMessage] = []
        for message in formatted:
            is_ai = message.type == "ai" or getattr(message, "role", None) in ("ai", "assistant")
            text = message.text.strip()
            answer = _as_turns(shown[text]) if is_ai and text in shown else []
            turns += _without_question(answer, turns) if answer else [message]
        return _with_results(turns, position)
    except (KeyError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"Example {position} has a faulty message or tool call: {reason}. Correct or remove it."
        ) from None


def is_tool_result(message: BaseMessage) -> bool:
    """Whether the message must come straight after a tool call, or after another result."""
    return message.type in ("tool", "function") or "tool_result" in _block_types(message)


def _block_types(message: BaseMessage) -> set[Any]:
    blocks = () if isinstance(message.content, str) else message.content
    return {block.get("type") for block in blocks if isinstance(block, dict)}


def _as_turns(value: Any) -> list[BaseMessage]:
    """The messages that a value stands for; none if it is ordinary data."""
    value = value.root if isinstance(value, RootModel) else value
    items = value if isinstance(value, list) else [value]
    if any(isinstance(one, BaseMessage) for one in items):
        return convert_to_messages(items)
    if is_conversation(items):
        return convert_to_messages(in_openai_form(list(map(read_message, items))))
    items = plain_json(items)
    calls = tool_calls_in(items)
    if not calls or not holds_only_calls(items):
        return []
    results = [
        ToolMessage(str(shown_as_json(one["result"])), tool_call_id=str(number))
        for number, one in enumerate(items)
        if "result" in one
    ]
    numbered = [call | {"id": str(number)} for number, call in enumerate(calls)]
    return [AIMessage("", tool_calls=numbered), *results]


def _without_question(answer: list[BaseMessage], before: list[BaseMessage]) -> list[BaseMessage]:
    """A logged exchange may begin with a system message, and the question that was just shown."""
    turns = [one for one in answer if one.type != "system"]
    is_repeat = turns and before and turns[0].type == "human" and turns[0].text in before[-1].text
    return turns[1:] if is_repeat else turns


def _with_results(turns: list[BaseMessage], position: int) -> list[BaseMessage]:
    """The turns with new ids for their calls, and with one result straight after each call."""
    if any(_block_types(one) & {"tool_use", "tool_result"} for one in turns):  # Anthropic's form.
        turns = convert_to_messages(convert_to_openai_messages(turns))
    steps: list[tuple[BaseMessage, list[ToolMessage]]] = []
    for is_result, group in groupby(turns, lambda one: isinstance(one, ToolMessage)):
        if not is_result:
            steps += [(one, []) for one in group]
        elif steps and getattr(steps[-1][0], "tool_calls", None):
            steps[-1][1].extend(one for one in group if isinstance(one, ToolMessage))
        else:
            raise ValueError("a tool result does not follow a call")
    paired: list[BaseMessage] = []
    for number, (turn, results) in enumerate(steps):
        if getattr(turn, "invalid_tool_calls", None):
            raise ValueError("a call's arguments are not JSON")
        if isinstance(turn, AIMessage) and turn.tool_calls:
            paired += _answered(turn, results, f"{position} {number} {turns[0].text}")
        else:
            paired.append(turn)
    return paired


def _answered(turn: AIMessage, results: list[ToolMessage], seed: str) -> Iterator[BaseMessage]:
    calls = [
        ToolCall(name=call["name"], args=call["args"], id=_call_id(f"{number} {seed}"))
        for number, call in enumerate(turn.tool_calls)
    ]
    yield AIMessage(str(turn.text), tool_calls=calls, name=turn.name)
    unused = list(results)
    for old, new in zip(turn.tool_calls, calls, strict=True):
        # A call without an id takes the next result.
        own = next((one for one in unused if old["id"] in (one.tool_call_id, None, "")), None)
        if own is not None:
            unused.remove(own)
        result = ToolMessage(DEFAULT_RESULT, tool_call_id="") if own is None else own
        yield result.model_copy(update={"tool_call_id": new["id"], "name": new["name"], "id": None})
    if unused:
        raise ValueError(f"no call has the id of the tool result {unused[0].tool_call_id!r}")


def _call_id(seed: str) -> str:
    return b32encode(xxh3_64_digest(seed.encode(errors="replace"))).decode()[:_ID_LENGTH]
