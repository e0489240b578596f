"""Reads and copies LangChain's own templates, of which ours are subclasses."""

from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.prompts import (
    BasePromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
)
from langchain_core.prompts.string import DEFAULT_FORMATTER_MAPPING
from langchain_core.runnables import RunnableSerializable

from ensprompt_chains.selectors.adapters import ListedExamples, adapt
from ensprompt_chains.selectors.base import ExampleSelector

FewShot = FewShotPromptTemplate | FewShotChatMessagePromptTemplate


def format_template(template: str, template_format: str, values: Mapping[str, Any]) -> str:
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


def fields_of(prompt: BasePromptTemplate[Any]) -> dict[str, Any]:
    """The arguments that would build this prompt again."""
    return {name: getattr(prompt, name) for name in type(prompt).model_fields}


def has_own_formatting(prompt: FewShot) -> bool:
    """Whether the prompt is of a user's subclass that changes how it is formatted."""
    method = "format" if isinstance(prompt, FewShotPromptTemplate) else "format_messages"
    module = getattr(type(prompt), method).__module__
    return not module.startswith(("langchain_core.", "ensprompt_chains."))


def source_of(prompt: Any) -> ExampleSelector:
    """Where a few-shot template, ours or stock, gets its examples."""
    if prompt.example_selector is None:
        return ListedExamples(prompt.examples)
    return adapt(prompt.example_selector)


def guard_examples(part: Any) -> Any:
    """An equal chain in which every few-shot template obeys `hold_out`."""
    if isinstance(part, FewShot):
        return part.model_copy(update={"examples": None, "example_selector": source_of(part)})
    if type(part) in (list, tuple):
        return type(part)(map(guard_examples, part))
    if type(part) is dict:
        return {key: guard_examples(value) for key, value in part.items()}
    if isinstance(part, RunnableSerializable) and not isinstance(part, BaseLanguageModel):
        fields = {name: guard_examples(getattr(part, name)) for name in type(part).model_fields}
        return part.model_copy(update=fields)
    return part
