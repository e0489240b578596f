"""Reads and copies LangChain's own templates, of which ours are subclasses."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from langchain_core.language_models import BaseLanguageModel
from langchain_core.prompts import (
    BasePromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    FewShotPromptWithTemplates,
    StringPromptTemplate,
)
from langchain_core.prompts.message import BaseMessagePromptTemplate
from langchain_core.prompts.string import DEFAULT_FORMATTER_MAPPING, get_template_variables
from langchain_core.runnables import RunnableSerializable
from pydantic import BaseModel

from ensprompt_chains.errors import InputError
from ensprompt_chains.selectors.adapters import ListedExamples, adapt
from ensprompt_chains.selectors.base import ExampleSelector

Model = TypeVar("Model", bound=BaseModel)
Template = str | StringPromptTemplate
StringFewShot = FewShotPromptTemplate | FewShotPromptWithTemplates
FewShot = StringFewShot | FewShotChatMessagePromptTemplate

_FORMATTING_METHODS = ("format", "format_messages", "format_prompt", "_get_examples")


def format_template(template: Template, template_format: str, values: Mapping[str, Any]) -> str:
    if isinstance(template, str):
        return DEFAULT_FORMATTER_MAPPING[template_format](template, **values)
    return template.format(**values)


def format_part(template: Template, template_format: str, values: Mapping[str, Any]) -> str:
    """Format the start of a longer template. Jinja drops a newline only at the very end."""
    padded = template + "\0" if isinstance(template, str) else template
    return format_template(padded, template_format, values).removesuffix("\0")


def variables_of(template: Template, template_format: str) -> list[str]:
    if isinstance(template, str):
        return get_template_variables(template, template_format)
    return template.input_variables


def literal(text: str, template_format: str = "f-string") -> str:
    """A template that gives exactly this text."""
    if template_format == "f-string":
        return text.replace("{", "{{").replace("}", "}}")
    if "{" not in text:
        return text
    if template_format == "jinja2":
        return f"{{% raw %}}{text}{{% endraw %}}"
    return f"{{{{=\1 \2=}}}}{text}\1={{{{ }}}}=\2"  # Mustache escapes by changing delimiters.


def fields_of(prompt: BasePromptTemplate[Any]) -> dict[str, Any]:
    """The arguments that would build this prompt again."""
    return {name: getattr(prompt, name) for name in type(prompt).model_fields}


def has_own_formatting(prompt: FewShot) -> bool:
    """Whether the prompt is of a user's subclass that changes how it is formatted."""
    methods = [getattr(type(prompt), name, None) for name in _FORMATTING_METHODS]
    known = ("langchain_core.", "ensprompt_chains.")
    return any(method and not method.__module__.startswith(known) for method in methods)


def source_of(prompt: Any) -> ExampleSelector:
    """Where a few-shot template, ours or stock, gets its examples."""
    if prompt.examples is not None:
        return ListedExamples(prompt.examples)
    return adapt(prompt.example_selector)


def selector_of(prompt: Any) -> ExampleSelector:
    """The selector of the one few-shot template in a prompt or a chain."""
    if len(parts := few_shot_parts(prompt)) != 1:
        raise InputError(
            f"This {type(prompt).__name__} has {len(parts)} few-shot templates. "
            "Pass a prompt or a chain that has one."
        )
    return source_of(parts[0])


def few_shot_parts(prompt: Any) -> list[Any]:
    """Every few-shot template, stock or ours, anywhere in a prompt or a chain, in order."""
    parts = []

    def note(part: Any) -> Any:
        parts.append(part)
        return part

    map_few_shot(note, prompt)
    return parts


def map_few_shot(change: Callable[[Any], Any], part: Any) -> Any:
    """A prompt or a chain with each of its few-shot templates changed. The rest is shared."""
    if type(part) in (list, tuple):
        changes = _changes(change, dict(enumerate(part)))
        return type(part)(changes.get(i, one) for i, one in enumerate(part)) if changes else part
    if type(part) is dict:
        return part | changes if (changes := _changes(change, part)) else part
    if isinstance(part, BaseLanguageModel):
        return part
    if isinstance(part, RunnableSerializable | BaseMessagePromptTemplate):
        names = [name for name in type(part).model_fields if name != "examples"]
        if changes := _changes(change, {name: getattr(part, name) for name in names}):
            part = copy_with(part, **changes)
    return change(part) if isinstance(part, FewShot) else part


def _changes(change: Callable[[Any], Any], parts: dict[Any, Any]) -> dict[Any, Any]:
    changed = {key: map_few_shot(change, one) for key, one in parts.items()}
    return {key: one for key, one in changed.items() if one is not parts[key]}


def copy_with(model: Model, **changes: Any) -> Model:
    copy = model.model_copy(update=changes)
    vars(copy).pop("_serialized", None)  # A cache, from which traces would show the old prompt.
    return copy


def guard_examples(chain: Any) -> Any:
    """An equal chain in which every few-shot template obeys `hold_out`."""
    return map_few_shot(
        lambda part: copy_with(part, examples=None, example_selector=source_of(part)), chain
    )
