"""The ensemble formats as chat messages."""

from collections.abc import Sequence
from typing import Any, Literal, Self, overload

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import (
    BaseChatPromptTemplate,
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    HumanMessagePromptTemplate,
    PromptTemplate,
)
from langchain_core.prompts.message import BaseMessagePromptTemplate
from pydantic import Field

from ensprompt_chains.concurrency import run_in_thread
from ensprompt_chains.errors import InputError
from ensprompt_chains.prompts.ensemble import EnsembleTemplate
from ensprompt_chains.prompts.renderer import Rendering
from ensprompt_chains.prompts.stock import FewShot, fields_of, literal


class EnsembleChatPromptTemplate(EnsembleTemplate, FewShotChatMessagePromptTemplate):
    """A `FewShotChatMessagePromptTemplate` with headed groups; ERR unless `format` says otherwise.

    Give it a `suffix` to make it end with the user's question, or nest it in a
    `ChatPromptTemplate` that supplies one.
    """

    input_variables: list[str] = Field(default_factory=list)
    example_prompt: BaseMessagePromptTemplate | BaseChatPromptTemplate | PromptTemplate  # type: ignore[assignment]
    suffix: str = ""
    format_name: str = Field("err", alias="format")
    style: Literal["turns", "single"] = "turns"
    """A chat example prompt as user and assistant turns, or everything in one user message."""

    @overload
    @classmethod
    def from_prompt(cls, prompt: FewShot, **options: Any) -> Self: ...
    @overload
    @classmethod
    def from_prompt(cls, prompt: ChatPromptTemplate, **options: Any) -> ChatPromptTemplate: ...
    @classmethod
    def from_prompt(cls, prompt: Any, **options: Any) -> Any:
        """An existing few-shot template, or a whole chat prompt that holds one, in a format."""
        if isinstance(prompt, FewShot):
            return cls(**cls._converted_fields(prompt, options))
        messages = list(getattr(prompt, "messages", ()))
        found = [i for i, part in enumerate(messages) if isinstance(part, FewShot)]
        if len(found) != 1:
            raise InputError(
                "Expected a FewShotChatMessagePromptTemplate, or a ChatPromptTemplate that holds "
                f"exactly one; this {type(prompt).__name__} holds {len(found)}."
            )
        inner = cls.from_prompt(messages[found[0]], **options)
        if inner.grouping.format.lead_in and inner.lead_in and not inner.suffix:
            _add_lead_in(messages, inner.lead_in)
            inner = inner.replace(lead_in="")
        messages[found[0]] = inner
        fields = fields_of(prompt)
        fields["messages"] = messages
        return ChatPromptTemplate(**fields)

    def format_messages(self, **kwargs: Any) -> list[BaseMessage]:
        return self._output(self.render(kwargs))

    async def aformat_messages(self, **kwargs: Any) -> list[BaseMessage]:
        return await run_in_thread(lambda: self.format_messages(**kwargs))

    def to_prompt_value(self, rendering: Rendering) -> ChatPromptValue:
        return ChatPromptValue(messages=self._output(rendering))

    def _shows_lead_in(self) -> bool:
        # After an assistant turn, a lead-in with no question would be a second user turn in a row.
        in_turns = self.style == "turns" and not isinstance(self.example_prompt, PromptTemplate)
        return bool(self.suffix) or not in_turns

    def _output(self, rendering: Rendering) -> list[BaseMessage]:
        messages: list[BaseMessage] = []
        pending = ""  # Text that opens the next user message.
        for segment in rendering.segments:
            if segment.messages and self.style == "turns":
                messages += _prepend_text(pending, segment.messages)
                pending = ""
            else:
                turns = "\n".join(message.text for message in segment.messages)
                pending += segment.text + turns + segment.end
        return [*messages, HumanMessage(pending)] if pending else messages


def _prepend_text(text: str, turns: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    if not text:
        return turns
    first, *rest = turns
    if first.type != "human" and getattr(first, "role", None) not in ("human", "user"):
        return [HumanMessage(text.rstrip()), *turns]
    old = first.content
    content = text + old if isinstance(old, str) else [{"type": "text", "text": text}, *old]
    return [first.model_copy(update={"content": content}), *rest]


def _add_lead_in(messages: list[Any], lead_in: str) -> None:
    """Put the lead-in at the top of the last user message of a chat prompt."""
    asked = [i for i, part in enumerate(messages) if isinstance(part, HumanMessagePromptTemplate)]
    if not asked:
        return  # The question arrives inside a placeholder, which is not ours to edit.
    question = messages[asked[-1]]
    old = question.prompt
    if isinstance(old, list):
        new: Any = [PromptTemplate.from_template(literal(lead_in + "\n")), *old]
    else:
        opening = literal(lead_in + "\n", old.template_format)
        new = PromptTemplate(**fields_of(old) | {"template": opening + old.template})
    messages[asked[-1]] = question.model_copy(update={"prompt": new})
