"""A layout: the text of a task's prompt, as plain data."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from pydantic import BaseModel

from ensprompt_chains.errors import look_up
from ensprompt_chains.prompts.formats import FORMATS
from ensprompt_chains.prompts.stock import has_own_formatting, literal
from ensprompt_chains.prompts.string import EnsemblePromptTemplate
from ensprompt_chains.prompts.values import Style


class Layout(BaseModel, frozen=True, extra="forbid"):
    """A few-shot prompt's text as plain data. The fields are the template's arguments."""

    prefix: str = ""
    #: The prefix in formats that have headings, where it differs.
    headed_prefix: str | None = None
    example: str
    suffix: str
    lead_in: str = EnsemblePromptTemplate.model_fields["lead_in"].default
    example_separator: str = "\n\n"
    prefix_separator: str | None = None
    reply_end: str | None = None
    shown_as: dict[str, Style] | None = None
    #: The template's `stock_rules`, under which a stock prompt's escaped braces are unescaped.
    doubled_braces: bool = False
    template_format: Literal["f-string", "jinja2"] = "f-string"
    partial_variables: dict[str, str] = {}

    @classmethod
    def of(cls, prompt: object) -> Self | None:
        """A prompt's layout, or None if it has parts that are code or chat messages."""
        if not isinstance(prompt, FewShotPromptTemplate):
            return None
        if (
            has_own_formatting(prompt)
            or any(
                getattr(prompt, name, None) for name in ("groups", "best_last", "max_prompt_tokens")
            )
            or not (isinstance(prompt.prefix, str) and isinstance(prompt.suffix, str))
            or prompt.template_format not in ("f-string", "jinja2")
            or type(prompt.example_prompt) is not PromptTemplate
            or prompt.example_prompt.partial_variables
            or prompt.example_prompt.template_format != prompt.template_format
            or not all(isinstance(value, str) for value in prompt.partial_variables.values())
        ):
            return None
        shared = {name: getattr(prompt, name) for name in cls.model_fields if hasattr(prompt, name)}
        shared["doubled_braces"] = getattr(prompt, "stock_rules", True)
        return cls(example=prompt.example_prompt.template, **shared)

    def template(self, *, format: str, **options: Any) -> EnsemblePromptTemplate:
        """This layout as a template in a format."""
        fields = self.model_dump(exclude={"example", "headed_prefix"})
        fields["stock_rules"] = fields.pop("doubled_braces")
        if self.headed_prefix and look_up("format", format, FORMATS).headings != "none":
            fields["prefix"] = self.headed_prefix
        example = PromptTemplate.from_template(self.example, template_format=self.template_format)
        return EnsemblePromptTemplate(example_prompt=example, format=format, **fields | options)


def variable_for(column: str) -> str:
    """A column's name as one that a template can hold."""
    name = re.sub(r"[.\[\]{}:!]", "_", column.strip())
    return f"column_{name}" if name.isdigit() or name in ("", "stop", "self") else name


def as_variables(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {variable_for(str(key)): value for key, value in fields.items()}


def cue_for(column: str) -> str:
    """What precedes a column's value in a template: `Ticket text:` for `ticket_text`."""
    return literal(column[:1].upper() + column[1:]).replace("_", " ") + ":"
