"""The ensemble formats as chat messages."""

from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Any, Literal, Self, overload

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import (
    BaseChatPromptTemplate,
    BasePromptTemplate,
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
from ensprompt_chains.prompts.stock import (
    FewShot,
    StringFewShot,
    Template,
    copy_with,
    few_shot_parts,
    literal,
    map_few_shot,
)
from ensprompt_chains.prompts.string import EnsemblePromptTemplate
from ensprompt_chains.prompts.tool_turns import is_tool_result
from ensprompt_chains.selectors.base import Example


class EnsembleChatPromptTemplate(EnsembleTemplate, FewShotChatMessagePromptTemplate):
    """A `FewShotChatMessagePromptTemplate` with headed groups; ERR unless `format` says otherwise.

    Give it a `suffix` to make it end with the user's question, or nest it in a
    `ChatPromptTemplate` that supplies one.
    """

    input_variables: list[str] = Field(default_factory=list)
    example_prompt: BaseMessagePromptTemplate | BaseChatPromptTemplate | PromptTemplate  # type: ignore[assignment]
    suffix: Template = ""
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
        parts = few_shot_parts(prompt)
        if not parts or (len(parts) > 1 and options.keys() & {"examples", "example_selector"}):
            raise InputError(
                "Expected a few-shot template, or a chat prompt that holds one (exactly one, if "
                f"you pass new examples); this {type(prompt).__name__} holds {len(parts)}."
            )
        options = {"format": cls.model_fields["format_name"].default} | options
        return _with_one_lead_in(map_few_shot(lambda part: cls._nested(part, options), prompt))

    @classmethod
    def _nested(cls, part: FewShot, options: dict[str, Any]) -> EnsembleTemplate:
        if isinstance(part, StringFewShot):
            text_options = {name: one for name, one in options.items() if name != "style"}
            return EnsemblePromptTemplate.from_prompt(part, **text_options)
        return cls.from_prompt(part, **options)

    def format_messages(self, **kwargs: Any) -> list[BaseMessage]:
        return self._output(self.render(kwargs))

    async def aformat_messages(self, **kwargs: Any) -> list[BaseMessage]:
        return await run_in_thread(lambda: self.format_messages(**kwargs))

    def to_prompt_value(self, rendering: Rendering) -> ChatPromptValue:
        return ChatPromptValue(messages=self._output(rendering))

    def _shows_lead_in(self) -> bool:
        # After an assistant turn, a lead-in with no question would be a second user turn in a row.
        in_turns = self.style == "turns" and not self.has_text_examples
        return bool(self.suffix) or not in_turns

    def _format_example(self, example: Example, position: int) -> str | Sequence[BaseMessage]:
        formatted = super()._format_example(example, position)
        is_merged = self.style == "single" and not isinstance(formatted, str)
        if is_merged and not all(map(_fits_user_message, formatted)):
            raise InputError(
                f"Example {position} has a tool call, a tool result or other content that a user "
                'message cannot hold. Use style="turns".'
            )
        return formatted

    def _output(self, rendering: Rendering) -> list[BaseMessage]:
        messages: list[BaseMessage] = []
        pending: list[Any] = []  # The text and the attachments that open the next user message.
        for segment in rendering.segments:
            if segment.messages and self.style == "turns":
                # Nothing may come between a call and its results, which may open the next example.
                results = list(takewhile(is_tool_result, segment.messages))
                messages += results
                if turns := segment.messages[len(results) :]:
                    messages += _prepend_text("".join(pending), turns)
                    pending = []
            else:
                for i, message in enumerate(segment.messages):
                    pending += ["\n" if i else "", *_content_parts(message)]
                pending += [segment.text, segment.end]
        content = _joined(pending)
        return [*messages, HumanMessage(content)] if content else messages


def convert(prompt: BasePromptTemplate[Any], **options: Any) -> BasePromptTemplate[Any]:
    """Any string or chat prompt with examples in it, as ERR unless `format` says otherwise."""
    is_text = isinstance(prompt, StringFewShot)
    template: Any = EnsemblePromptTemplate if is_text else EnsembleChatPromptTemplate
    converted: BasePromptTemplate[Any] = template.from_prompt(prompt, **{"format": "err"} | options)
    return converted


def _is_user(message: Any) -> bool:
    return message.type == "human" or getattr(message, "role", None) in ("human", "user")


def _content_parts(message: BaseMessage) -> list[Any]:
    """A message's content, with its text as strings and anything else as content blocks."""
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [
        one["text"] if isinstance(one, dict) and one.get("type") == "text" else one for one in parts
    ]


def _fits_user_message(message: Any) -> bool:
    calls = [getattr(message, name, None) for name in ("tool_calls", "invalid_tool_calls")]
    calls += [message.additional_kwargs.get(name) for name in ("tool_calls", "function_call")]
    blocks = [part.get("type") for part in _content_parts(message) if isinstance(part, dict)]
    has_tools = any(calls) or is_tool_result(message)
    return not has_tools and (_is_user(message) or not blocks)


def _joined(parts: list[Any]) -> str | list[Any]:
    """One message's content: plain text, unless there are attachments."""
    if all(isinstance(part, str) for part in parts):
        return "".join(parts)
    blocks: list[Any] = []
    for is_text, group in groupby(filter(None, parts), lambda part: isinstance(part, str)):
        run = list(group)
        blocks += [{"type": "text", "text": "".join(run)}] if is_text else run
    # Some providers refuse a text block that is only white space.
    return [block for block in blocks if block.get("type") != "text" or block["text"].strip()]


def _prepend_text(text: str, turns: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    if not text:
        return turns
    first, *rest = turns
    if not _is_user(first):
        return [HumanMessage(text.rstrip()), *turns]
    old = first.content
    content = text + old if isinstance(old, str) else [{"type": "text", "text": text}, *old]
    return [first.model_copy(update={"content": content}), *rest]


def _with_one_lead_in(prompt: Any) -> Any:
    """Move the lead-in from the few-shot parts of a chat prompt to where the question is."""
    last = few_shot_parts(prompt)[-1]
    if not (lead_in := last.grouping.format.lead_in_line(last.lead_in)):
        return prompt
    is_text = isinstance(last, StringFewShot)
    asks = last.asks_question() if is_text else last.suffix  # A suffix may be more instructions.
    moved = None if asks else _lead_in_question(prompt, lead_in, after_examples=is_text)
    keeper = last if moved is None and (asks or is_text) else None
    return map_few_shot(
        lambda part: part if part is keeper else part.replace(lead_in=""),
        prompt if moved is None else moved,
    )


def _lead_in_question(prompt: Any, lead_in: str, *, after_examples: bool) -> Any:
    """A chat prompt with the lead-in at the top of its last user message.

    None if there is no such message, as when the question arrives inside a placeholder.
    """
    messages = list(getattr(prompt, "messages", ()))
    for i, part in reversed(list(enumerate(messages))):
        changed, has_examples = None, bool(few_shot_parts(part))
        if isinstance(part, ChatPromptTemplate):
            changed = _lead_in_question(part, lead_in, after_examples=after_examples)
        elif isinstance(part, HumanMessagePromptTemplate) and not has_examples:
            if after_examples and not part.input_variables:
                continue
            changed = copy_with(part, prompt=_starting_with(lead_in + "\n", part.prompt))
        if changed is not None:
            return copy_with(prompt, messages=[*messages[:i], changed, *messages[i + 1 :]])
        if has_examples and after_examples:
            break
    return None


def _starting_with(text: str, content: Any) -> Any:
    if type(content) is PromptTemplate:
        template = literal(text, content.template_format) + content.template
        return copy_with(content, template=template)
    parts = content if isinstance(content, list) else [content]
    return [PromptTemplate.from_template(literal(text)), *parts]
