"""Fills in one template, once."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.prompts import (
    AIMessagePromptTemplate,
    ChatPromptTemplate,
    HumanMessagePromptTemplate,
    PromptTemplate,
    StringPromptTemplate,
)
from langchain_core.prompts.string import DEFAULT_FORMATTER_MAPPING

from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.fields import field_of

# (examples, the first one's position in the prompt) -> each as text or as messages
Speller = Callable[[list[Example], int], list[str] | list[list[BaseMessage]]]

_DOUBLED_JSON = re.compile(r"""\{\{\s*["'][^"'\n]*["']\s*:""")
_MESSAGES: dict[type, type[BaseMessage]] = {
    HumanMessagePromptTemplate: HumanMessage,
    AIMessagePromptTemplate: AIMessage,
}


def fill(template: str, template_format: str, values: Mapping[str, Any]) -> str:
    if template_format == "f-string":
        # LangChain has checked the template already, and its own formatter is pure Python.
        return template.format_map(values)
    return DEFAULT_FORMATTER_MAPPING[template_format](template, **values)


def literal(text: str, template_format: str = "f-string") -> str:
    """A template that gives exactly this text."""
    if template_format == "f-string":
        return text.replace("{", "{{").replace("}", "}}")
    if "{" not in text:
        return text
    if template_format == "jinja2":
        return f"{{% raw %}}{text}{{% endraw %}}"
    return f"{{{{=\1 \2=}}}}{text}\1={{{{ }}}}=\2"  # Mustache escapes by changing delimiters.


def speller(prompt: Any, *, doubled_braces: bool = False) -> Speller:
    """Spells examples as text or as messages, depending on the kind of example prompt."""
    keys, spell = prompt.input_variables, _spelling(prompt)

    def spell_all(examples: list[Example], first_position: int) -> list[Any]:
        for position, example in enumerate(examples, first_position):
            for key in keys:
                if example.get(key) is None:
                    field_of(example, key, position)
        spelled = list(map(spell, examples))
        return list(map(_undoubled, spelled)) if doubled_braces else spelled

    return spell_all


def _undoubled(text: str) -> str:
    # A stock template fills examples in twice, so its users must double the braces of JSON.
    if "{{" in text and _DOUBLED_JSON.search(text):
        return text.replace("{{", "{").replace("}}", "}")
    return text


def _spelling(prompt: Any) -> Callable[[Example], Any]:
    """The usual example prompts are filled directly, which is several times quicker."""
    if _is_plain(prompt):
        return prompt.template.format_map  # type: ignore[no-any-return]
    if type(prompt) is ChatPromptTemplate and not prompt.partial_variables:
        parts: list[Any] = prompt.messages
        if all(
            type(one) in _MESSAGES and _is_plain(one.prompt) and not one.additional_kwargs
            for one in parts
        ):
            turns = [(_MESSAGES[type(one)], one.prompt.template.format_map) for one in parts]
            return lambda example: [message(content=text(example)) for message, text in turns]
    format = prompt.format if isinstance(prompt, StringPromptTemplate) else prompt.format_messages
    return lambda example: format(**{key: example[key] for key in prompt.input_variables})


def _is_plain(prompt: Any) -> bool:
    return (
        type(prompt) is PromptTemplate
        and prompt.template_format == "f-string"
        and not prompt.partial_variables
    )
