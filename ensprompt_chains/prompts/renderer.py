"""The one renderer: groups of examples in, ordered and labelled segments out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from langchain_core.messages import BaseMessage

from ensprompt_chains.prompts.formats import Group
from ensprompt_chains.selectors.base import Example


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


def render(
    groups: list[Group],
    formatter: Callable[[Example, int], str | Sequence[BaseMessage]],
    *,
    instruction: str | None,
    lead_in: str,
    query: str | None,
    separators: Separators,
) -> Rendering:
    """Lay a prompt out. This only joins text, and never formats it."""
    segments = []
    if instruction is not None:
        segments.append(Segment("instruction", instruction, separators.instruction))
    position = 0
    for number, group in enumerate(groups):
        if group.heading:
            segments.append(Segment("heading", group.heading, separators.heading, number))
        for example in group.examples:
            formatted = formatter(example, position)
            text, messages = (formatted, ()) if isinstance(formatted, str) else ("", formatted)
            if formatted:
                segments.append(Segment("example", text, separators.example, number, messages))
            position += 1
    if lead_in:
        segments.append(Segment("lead_in", lead_in, separators.heading))
    if query is not None:
        segments.append(Segment("input", query, ""))
    elif segments:
        segments[-1].end = ""
    return Rendering(segments, groups)
