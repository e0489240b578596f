"""A stock string template joins its formatted examples and formats the result again.

Its users escape their examples for that, so a converted prompt has to do the same.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from langchain_core.prompts import StringPromptTemplate
from langchain_core.prompts.string import get_template_variables

from ensprompt_chains.prompts.renderer import Rendering, Segment
from ensprompt_chains.prompts.stock import format_part, format_template

_PLACEHOLDER = re.compile(r"\x00\d+\x00")


def first_pass(part: str | StringPromptTemplate, values: dict[str, Any]) -> str:
    """A prefix or a suffix before the second pass. One that is a prompt uses up its variables."""
    if isinstance(part, str):
        return part
    return part.format(**{key: values.pop(key) for key in part.input_variables if key in values})


@dataclass(frozen=True)
class SecondPass:
    """Formats as the stock template does, but puts no input into an example and fails on none."""

    template_format: str
    values: Mapping[str, Any]
    input_names: Collection[str] = ()
    #: The kinds of segment that hold the user's template, and so must be valid.
    templates: Collection[str] = ()

    def apply(self, draft: Rendering) -> Rendering:
        """Format a prompt as a whole. Headings and the lead-in stay as they are."""
        protected: dict[str, str] = {}

        def protect(text: str) -> str:
            placeholder = f"\0{uuid4().int}\0"
            protected[placeholder] = text
            return placeholder

        segments, sources = [], []
        for segment in draft.segments:
            text = self._formatted(segment, is_last=segment is draft.segments[-1])
            end = self.unescape(segment.end)
            source = segment.text + segment.end
            if segment.kind in ("heading", "lead_in"):
                text, source = segment.text, protect(segment.text + end)
            elif text is None:
                text = self._with_inputs_unfilled(segment.text)
                if segment.kind not in self.templates:
                    source = protect(text) + segment.end
            segments.append(replace(segment, text=text, end=end))
            sources.append(source)
        whole = format_template("".join(sources), self.template_format, self.values)
        whole = _PLACEHOLDER.sub(lambda found: protected.get(found[0], found[0]), whole)
        rendering = draft._replace(segments=segments)
        if rendering.text == whole:
            return rendering
        # A Jinja block or whitespace control reaches from one segment into another.
        return draft._replace(segments=[Segment("input", whole, "")])

    def unescape(self, text: str, *, is_last: bool = False) -> str:
        """The text as the stock template shows it, or else as it is."""
        formatted = self._attempt(text, self.values, is_last)
        return text if formatted is None else formatted

    def _formatted(self, segment: Segment, *, is_last: bool) -> str | None:
        """A segment on its own, or None if it fails or is an example that names an input."""
        text = self._attempt(segment.text, self.values, is_last)
        if segment.kind == "example" and text not in (None, segment.text):
            names = get_template_variables(segment.text, self.template_format)
            if any(name in self.input_names for name in names):
                return None
        return text

    def _with_inputs_unfilled(self, text: str) -> str:
        if self.template_format != "f-string":
            return text
        unfilled = {name: f"{{{name}}}" for name in self.input_names}
        return self._attempt(text, {**self.values, **unfilled}) or text

    def _attempt(self, text: str, values: Mapping[str, Any], is_last: bool = False) -> str | None:
        if not is_last and "{" not in text and "}" not in text:
            return text
        try:
            get_template_variables(text, self.template_format)  # Refuses "{a.b}" and "{a[0]}".
            return (format_template if is_last else format_part)(text, self.template_format, values)
        except Exception:  # The text was never escaped, as with plain JSON.
            return None
