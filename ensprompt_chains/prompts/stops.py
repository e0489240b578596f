"""A prompt's stop strings and answer cue: where a model's reply to it ends and begins."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median_high
from typing import Any

from langchain_core.prompts import BaseChatPromptTemplate, BasePromptTemplate, PromptTemplate

from ensprompt_chains.answers.repeats import count_sentences
from ensprompt_chains.prompts.ensemble import EnsembleTemplate
from ensprompt_chains.prompts.err_selector import ERRExampleSelector
from ensprompt_chains.prompts.second_pass import SecondPass
from ensprompt_chains.prompts.stock import few_shot_parts, format_template, source_of

_MARK = "\0"
_SAMPLE_SIZE = 200
_LABELLED_LINE = re.compile(r"\n\w[\w ]*: ")


def stop_strings(prompt: Any, *, continues_text: bool) -> list[str]:
    """Where a made-up next example would begin, the most telling first.

    A model that continues text also ends its answer as the examples end theirs. A chat model
    writes paragraphs of its own, so a blank line means nothing there.
    """
    part = _text_part(prompt)
    stops = [] if part is None else _example_stops(part, prompt.input_variables, continues_text)
    if continues_text and part is not prompt and isinstance(prompt, BaseChatPromptTemplate):
        stops.append("\nHuman:")
    return stops


def answer_cue(prompt: Any) -> str:
    """The label that the prompt ends with, such as `A:`, which chat models tend to repeat."""
    part = _text_part(prompt)
    if part is None:
        return ""
    names = [*prompt.input_variables, *prompt.partial_variables, *part.partial_variables]
    marks = dict.fromkeys([*names, *part.input_variables], _MARK)
    for ending in (_last_template(prompt), part.suffix):
        text = _with_marks(partial(format_template, ending, part.template_format, marks), {})
        cue = text.rpartition(_MARK)[2].strip().rpartition("\n")[2]
        if cue.endswith(":"):
            return cue
    return ""


def answer_sentences(prompt: Any, cue: str) -> int | None:
    """How many sentences a typical example has after the cue: 0 for a label or code, or 1.

    None if a repeated cue may be part of an answer: the examples hold it, reason before they
    answer, have further fields, or cannot be seen.
    """
    part = _text_part(prompt)
    if not cue or getattr(part, "reply_end", None) == "":
        return None
    examples = source_of(part).sample(_SAMPLE_SIZE)
    texts = (_with_marks(part.example_prompt.format, one) for one in examples)
    answers = [text.partition(cue)[2] for text in texts if cue in text]
    if not answers or any(cue in one or _LABELLED_LINE.search(one) for one in answers):
        return None
    typical = median_high(map(count_sentences, answers))
    return typical if typical <= 1 else None


def _text_part(prompt: Any) -> Any:
    """A prompt's last few-shot template that shows its examples as text, or None."""
    parts = few_shot_parts(prompt) if isinstance(prompt, BasePromptTemplate) else []
    texts = [part for part in parts if isinstance(part.example_prompt, PromptTemplate)]
    return texts[-1] if texts else None


def _last_template(part: Any) -> PromptTemplate | str:
    """The plain template that a chat prompt ends with, if it does."""
    if isinstance(part, list):
        return _last_template(part[-1]) if part else ""
    inner = getattr(part, "messages", None) or getattr(part, "prompt", None)
    return _last_template(inner) if inner else part if isinstance(part, PromptTemplate) else ""


def _example_stops(prompt: Any, inputs: list[str], continues_text: bool) -> list[str]:
    separator, start = _as_shown(prompt, prompt.example_separator), _example_start(prompt)
    answers = _answers(prompt, inputs)
    reply_end = getattr(prompt, "reply_end", None)
    stops = []
    if start:
        # Only a label is sure to open an example. "The " or "- " can open a line of an answer.
        is_label = start.endswith(":") and "\n" in separator
        stops.append(("\n" if is_label else separator) + start)
    if reply_end is None and (separator.strip() or (continues_text and (answers or not start))):
        stops.append(separator.rstrip() or separator)
    stops += ["\n" + line for line in _added_lines(prompt)]
    stops = [stop for stop in stops if not any(stop in answer for answer in answers)]
    return [stop for stop in dict.fromkeys([*stops, reply_end]) if stop]


def _as_shown(prompt: Any, text: str) -> str:
    """An example or a separator, without the escapes that a stock template removes."""
    if getattr(prompt, "stock_rules", True):
        return SecondPass(getattr(prompt, "template_format", "f-string"), {}).unescape(text)
    return text


def _example_start(prompt: Any) -> str:
    """The fixed text that every example starts with, up to its first colon or line break."""
    marks = dict.fromkeys(prompt.example_prompt.input_variables, _MARK) | {"heading": ""}
    fixed = _as_shown(prompt, _with_marks(prompt.example_prompt.format, marks)).partition(_MARK)[0]
    return "".join(fixed.lstrip().partition("\n")[0].partition(":")[:2])


def _answers(prompt: Any, inputs: list[str]) -> list[str]:
    """Some examples' text from their answer onwards."""
    fields = set(prompt.example_prompt.input_variables) - {"heading", *inputs}
    answers = []
    for example in source_of(prompt).sample(_SAMPLE_SIZE):
        marked = {k: _MARK + v for k, v in example.items() if k in fields and isinstance(v, str)}
        text = _as_shown(prompt, _with_marks(prompt.example_prompt.format, example | marked))
        answers.append(text.partition(_MARK)[2].strip())
    return answers


def _added_lines(prompt: Any) -> list[str]:
    """How the lines that the prompt's format adds begin."""
    selector = prompt.example_selector
    lines = [selector.grouping.heading_start] if isinstance(selector, ERRExampleSelector) else []
    if isinstance(prompt, EnsembleTemplate):
        lines += [
            prompt.grouping.heading_start,
            prompt.grouping.format.lead_in_line(prompt.lead_in),
        ]
    return [line for line in lines if line]


def _with_marks(format: Callable[..., str], marks: Mapping[str, Any]) -> str:
    try:
        return format(**marks)
    except Exception:  # The template needs real values, as "{price:.2f}" does.
        return ""
