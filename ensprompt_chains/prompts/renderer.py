"""The one renderer: groups of examples in, ordered and labelled segments out."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.prompts import StringPromptTemplate

from ensprompt_chains.prompts.formats import Group
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.fields import field_of

_DOUBLED_JSON = re.compile(r"""\{\{\s*["'][^"'\n]*["']\s*:""")


@dataclass(slots=True)
class Segment:
    """One part of a prompt. `end` is the separator between it and the next part."""

    kind: Literal["instruction", "heading", "example", "lead_in", "input"]
    text: str
    end: str
    group: int | None = None
    #: In place of `text`, where the example prompt is a chat prompt.
    messages: Sequence[BaseMessage] = ()


class Separators(NamedTuple):
    """What follows the instruction, a heading or the lead-in, and an example."""

    instruction: str
    heading: str
    example: str


class Rendering(NamedTuple):
    """A prompt in parts, with what went into it."""

    segments: list[Segment]
    groups: list[Group]
    #: How many of the selected examples a token budget left out.
    dropped: int = 0

    @property
    def text(self) -> str:
        return "".join([segment.text + segment.end for segment in self.segments])

    def spans(self) -> Iterator[tuple[Segment, int, int]]:
        """Each segment with its start and end in `text`."""
        start = 0
        for segment in self.segments:
            yield segment, start, start + len(segment.text)
            start += len(segment.text) + len(segment.end)

    @property
    def examples(self) -> list[Example]:
        return [example for group in self.groups for example in group.examples]

    @property
    def nouns(self) -> list[str]:
        return [group.noun for group in self.groups if group.noun]


def format_example(
    prompt: Any, example: Example, position: int, *, doubled_braces: bool = False
) -> str | Sequence[BaseMessage]:
    """An example as text or as messages, depending on the kind of example prompt."""
    values = {key: field_of(example, key, position) for key in prompt.input_variables}
    if not isinstance(prompt, StringPromptTemplate):
        return list(prompt.format_messages(**values))
    text = prompt.format(**values)
    # A stock template formats examples twice, so its users must double the braces of JSON.
    if doubled_braces and _DOUBLED_JSON.search(text):
        return text.replace("{{", "{").replace("}}", "}")
    return text


def render(
    groups: list[Group],
    formatter: Callable[[Example, int], str | Sequence[BaseMessage]],
    *,
    instruction: str | None,
    lead_in: str,
    query: str | None,
    separators: Separators,
) -> Rendering:
    """Lay a prompt out. Formatted text is only ever joined, never formatted again."""
    segments = []
    if instruction is not None:
        segments.append(Segment("instruction", instruction, separators.instruction))
    position = 0
    for number, group in enumerate(groups):
        if group.heading:
            segments.append(Segment("heading", group.heading, separators.heading, number))
        for example in group.examples:
            formatted = formatter(example, position)
            if not isinstance(formatted, str):
                segments.append(Segment("example", "", separators.example, number, formatted))
            elif formatted:
                segments.append(Segment("example", formatted, separators.example, number))
            position += 1
    if lead_in:
        segments.append(Segment("lead_in", lead_in, separators.heading))
    if query is not None:
        segments.append(Segment("input", query, ""))
    elif segments:
        segments[-1].end = ""
    return Rendering(segments, groups)
