"""A chat prompt's text as plain data."""

from typing import Any, Self

from langchain_core.messages import BaseMessage
from langchain_core.prompts import (
    AIMessagePromptTemplate,
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    HumanMessagePromptTemplate,
    MessagesPlaceholder,
    PromptTemplate,
    SystemMessagePromptTemplate,
)
from pydantic import BaseModel

from ensprompt_chains.prompts.chat import EnsembleChatPromptTemplate
from ensprompt_chains.prompts.stock import literal

#: A role and its text; or `placeholder` or `optional`, and a variable that holds messages.
Turn = tuple[str, str]

_ROLES: dict[type, str] = {
    SystemMessagePromptTemplate: "system",
    HumanMessagePromptTemplate: "human",
    AIMessagePromptTemplate: "ai",
}


class ChatLayout(BaseModel, frozen=True, extra="forbid"):
    """The messages before the examples, those of one example, and those after."""

    before: tuple[Turn, ...] = ()
    example: tuple[Turn, ...]
    after: tuple[Turn, ...]
    partial_variables: dict[str, str] = {}
    #: The template's `stock_rules`, under which a dict or a list appears as Python prints it.
    stock_rules: bool = False

    @classmethod
    def of(cls, prompt: object) -> Self | None:
        """A prompt's layout, or None if it has parts that plain turns cannot hold."""
        if type(prompt) is not ChatPromptTemplate:
            return None
        parts: list[Any] = prompt.messages
        found = [i for i, one in enumerate(parts) if type(one) is FewShotChatMessagePromptTemplate]
        if len(found) != 1:
            return None
        example = parts[found[0]].example_prompt
        partials = {
            name: one
            for name, one in prompt.partial_variables.items()
            if one != [] or name not in prompt.optional_variables
        }
        if type(example) is not ChatPromptTemplate or example.partial_variables:
            return None
        sections = (parts[: found[0]], example.messages, parts[found[0] + 1 :])
        before, shown, after = ([_turn(part) for part in section] for section in sections)
        if None in (*before, *shown, *after) or set(map(type, partials.values())) - {str}:
            return None
        fields = {"before": before, "example": shown, "after": after}
        return cls.model_validate(fields | {"partial_variables": partials, "stock_rules": True})

    def template(self, **options: Any) -> ChatPromptTemplate:
        """This layout as a template, with the options of `EnsembleChatPromptTemplate`."""
        before, example, after = (
            [_part(*turn) for turn in turns] for turns in (self.before, self.example, self.after)
        )
        few_shot = FewShotChatMessagePromptTemplate(
            example_prompt=ChatPromptTemplate(example),
            example_selector=options["example_selector"],
        )
        stock = ChatPromptTemplate([*before, few_shot, *after]).partial(**self.partial_variables)
        return EnsembleChatPromptTemplate.from_prompt(
            stock, stock_rules=self.stock_rules, **options
        )


def _turn(part: Any) -> Turn | None:
    """The part as data, provided that it can be made again from that."""
    if isinstance(part, MessagesPlaceholder):
        turn = "optional" if part.optional else "placeholder", part.variable_name
    elif isinstance(part, BaseMessage) and part.type in _ROLES.values():
        text = literal(part.text)
        return (part.type, text) if part == type(part)(str(part.text)) else None
    elif type(part) in _ROLES and type(part.prompt) is PromptTemplate:
        if part.prompt.template_format != "f-string":
            return None
        turn = _ROLES[type(part)], part.prompt.template
    else:
        return None
    return turn if _part(*turn) == part else None


def _part(role: str, text: str) -> Any:
    if role in ("placeholder", "optional"):
        return MessagesPlaceholder(text, optional=role == "optional")
    return ChatPromptTemplate([(role, text)]).messages[0]
