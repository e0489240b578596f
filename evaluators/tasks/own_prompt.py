"""Reads from a user's few-shot prompt which columns it needs."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from langchain_core.prompts import (
    AIMessagePromptTemplate,
    BasePromptTemplate,
    ChatPromptTemplate,
    MessagesPlaceholder,
)

from ensprompt_chains import InputError
from ensprompt_chains.prompts import few_shot_parts
from ensprompt_chains.selectors.fields import names_an_answer


class PromptFields(NamedTuple):
    """A prompt's variables, by what they hold."""

    #: Each input variable, and the examples' field that holds the same thing.
    inputs: dict[str, str]
    answer: str
    #: Every field that an example shows.
    shown: list[str]
    examples: list[dict[str, Any]]
    #: Inputs that the prompt can do without, such as a chat history.
    optional: list[str]
    #: Variables and fields that hold a list of messages.
    messages: set[str]


def fields_in(prompt: BasePromptTemplate[Any], target: str | None) -> PromptFields:
    parts = few_shot_parts(prompt)
    if not parts or not getattr(prompt, "input_variables", None):
        raise InputError(
            "`prompt` must take the input, and be a few-shot template or a ChatPromptTemplate "
            "with one in it. To score any other chain, use `evaluate`."
        )
    example_prompt = parts[-1].example_prompt
    if "heading" in example_prompt.input_variables:
        raise InputError(
            "This prompt already shows headings, so it is no Vanilla baseline. "
            "Pass it without {heading} and ERRExampleSelector."
        )
    turns = dict(_variables(example_prompt))
    shown = list(turns)
    optional = [name for name, turn in _placeholders(prompt) if turn.optional]
    written = [name for name in shown if name not in (*prompt.input_variables, *optional)]
    if not written:
        raise InputError(
            f"The examples show only {shown}, which are all inputs. They need an answer too."
        )
    replies = [name for name in written if isinstance(turns[name], AIMessagePromptTemplate)]
    answer = target if target in written else (replies or written)[-1]
    # Prompts often call the input one thing in the examples and another in the suffix.
    messages = {name for part in (prompt, example_prompt) for name, _ in _placeholders(part)}
    unmatched = [name for name in prompt.input_variables if name not in {*shown, *messages}]
    spare = [
        name for name in written if name not in {answer, *messages} and not names_an_answer(name)
    ]
    renamed = dict(zip(unmatched, spare, strict=True)) if len(unmatched) == len(spare) == 1 else {}
    inputs = {name: renamed.get(name, name) for name in prompt.input_variables}
    # Several sets of examples stay in the prompt, as no one pool can stand for them.
    examples = parts[0].examples if len(parts) == 1 else None
    return PromptFields(inputs, answer, shown, examples or [], optional, messages)


def _turns(prompt: Any) -> list[Any]:
    if isinstance(prompt, ChatPromptTemplate):
        return [turn for message in prompt.messages for turn in _turns(message)]
    return [prompt]


def _placeholders(prompt: Any) -> list[tuple[str, MessagesPlaceholder]]:
    turns = _turns(prompt)
    return [(turn.variable_name, turn) for turn in turns if isinstance(turn, MessagesPlaceholder)]


def _variables(example_prompt: Any) -> Iterator[tuple[str, Any]]:
    """An example's fields in the order that it shows them, each with its message template."""
    for turn in _turns(example_prompt):
        content = getattr(turn, "prompt", turn)
        for part in content if isinstance(content, list) else [content]:
            names = set(getattr(part, "input_variables", ())) & set(example_prompt.input_variables)
            for name in sorted(names, key=partial(_position, part)):
                yield name, turn


def _position(part: Any, name: str) -> tuple[int, str]:
    """Where a template of any language first shows a variable."""
    template = str(getattr(part, "template", ""))
    found = re.search(rf"\{{[\s&#^-]*{re.escape(name)}(?!\w)", template)
    return found.start() if found else -1, name
