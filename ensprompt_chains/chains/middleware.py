"""Few-shot examples for agents."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.messages import HumanMessage
from langchain_core.prompts import (
    BaseChatPromptTemplate,
    ChatPromptTemplate,
    HumanMessagePromptTemplate,
    MessagesPlaceholder,
)

from ensprompt_chains.concurrency import run_in_thread
from ensprompt_chains.errors import InputError
from ensprompt_chains.files import as_examples
from ensprompt_chains.files.shapes import shape_of
from ensprompt_chains.prompts.chat import EnsembleChatPromptTemplate
from ensprompt_chains.prompts.ensemble import EnsembleTemplate
from ensprompt_chains.prompts.stock import FewShot, few_shot_parts
from ensprompt_chains.prompts.tool_turns import is_tool_result
from ensprompt_chains.selectors.adapters import ListedExamples, adapt
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.fields import SAMPLE_SIZE, QueryFields


class FewShotMiddleware(AgentMiddleware):
    """Shows the model examples for the latest user message. The agent's state never holds them.

    Pass a few-shot template, a chat prompt that holds one, or a selector or a list of two-field
    examples, whose answers are text, objects, tool calls or messages. `options` are those of
    `EnsembleChatPromptTemplate`; the format is ERR unless they or the template name another.
    """

    def __init__(
        self,
        source: FewShot | ChatPromptTemplate | BaseExampleSelector | list[Example] | None = None,
        **options: Any,
    ) -> None:
        prompt: ChatPromptTemplate | EnsembleChatPromptTemplate
        if isinstance(source, FewShot | ChatPromptTemplate):
            part = next(reversed(few_shot_parts(source)), None)
            if isinstance(part, EnsembleTemplate) and "format" not in options:
                own = {"format": part.format_name, "nouns": part.nouns, "qualifier": part.qualifier}
                options = own | options
            prompt = EnsembleChatPromptTemplate.from_prompt(source, **options)
        else:
            if isinstance(source, BaseExampleSelector):
                options["example_selector"] = source
            elif (examples := options.get("examples", source)) is not None:
                options["examples"] = list(as_examples(examples))
            if "example_prompt" not in options:
                options["example_prompt"] = _as_turns(options)
            prompt = EnsembleChatPromptTemplate(**options)
        if len(prompt.input_variables) > 1:
            raise InputError(
                f"An agent supplies one input, the user's message, but the prompt needs "
                f"{prompt.input_variables}. Fill the others with `prompt.partial(...)`."
            )
        self._key = next(iter(prompt.input_variables), "input")
        self.prompt = _with_question(prompt, self._key)

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        return handler(self._with_examples(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await handler(await run_in_thread(self._with_examples, request))

    def _with_examples(self, request: ModelRequest) -> ModelRequest:
        messages: list[Any] = list(request.messages)
        asked = [i for i, message in enumerate(messages) if _is_question(message)]
        if not asked:
            return request
        latest = messages[asked[-1]]
        *turns, question = self.prompt.format_messages(**{self._key: str(latest.text)})
        content: Any = question.content
        if attachments := [
            b for b in latest.content if isinstance(b, dict) and b.get("type") != "text"
        ]:
            content = [{"type": "text", "text": content}, *attachments]
        messages[asked[-1]] = latest.model_copy(update={"content": content})
        # Example turns go before the conversation, so that they do not read as its latest part.
        start = next(i for i, message in enumerate(messages) if message.type != "system")
        messages[start:start] = turns
        return request.override(messages=messages)


def _with_question(
    prompt: ChatPromptTemplate | EnsembleChatPromptTemplate, key: str
) -> BaseChatPromptTemplate:
    """The prompt, ending with the user message that takes the place of the agent's latest."""
    if isinstance(prompt, EnsembleChatPromptTemplate):
        braces = "{%s}" if prompt.template_format == "f-string" else "{{ %s }}"
        return prompt if prompt.suffix else prompt.replace(suffix=braces % key)
    if not isinstance(last := prompt.messages[-1], HumanMessagePromptTemplate) or (
        key not in last.input_variables
    ):
        raise InputError(
            'The chat prompt must end with the user\'s question, such as ("human", "{question}").'
        )
    return prompt


def _is_question(message: Any) -> bool:
    return isinstance(message, HumanMessage) and not is_tool_result(message)


def _as_turns(options: dict[str, Any]) -> ChatPromptTemplate:
    """The example prompt for chat logs, or examples that hold just a question and an answer."""
    selector = options.get("example_selector")
    source = ListedExamples(options.get("examples") or []) if selector is None else adapt(selector)
    for example in source.sample(1):
        fields = {key: value for key, value in example.items() if key != "heading"}
        asked = QueryFields.of(fields, source.input_keys, source.sample(SAMPLE_SIZE)).keys
        answered = [key for key in fields if key not in asked]
        earlier: list[Any] = []
        if shape := shape_of(fields):
            answered = [shape.target]
            earlier = [MessagesPlaceholder("history")] * ("history" in shape.context)
        if len(asked) == len(answered) == 1:
            turns = [("human", f"{{{asked[0]}}}"), ("ai", f"{{{answered[0]}}}")]
            return ChatPromptTemplate([*earlier, *turns])
    raise InputError(
        "Cannot tell how to show these examples. Pass `example_prompt`, such as "
        'ChatPromptTemplate([("human", "{question}"), ("ai", "{answer}")]).'
    )
