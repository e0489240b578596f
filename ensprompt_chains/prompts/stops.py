"""A prompt's stop strings and answer cue: where a model's reply to it ends and begins."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.prompts import BaseChatPromptTemplate, PromptTemplate

from ensprompt_chains.prompts.ensemble import EnsembleTemplate
from ensprompt_chains.prompts.err_selector import ERRExampleSelector
from ensprompt_chains.prompts.stock import FewShot, format_template, source_of

_MARK = "\0"
_SAMPLE_SIZE = 200


def stop_strings(prompt: Any, *, continues_text: bool) -> list[str]:
    """Where a made-up next example would begin, the most telling first.

    A model that continues text also ends its answer as the examples end theirs. A chat model
    writes paragraphs of its own, so a blank line means nothing there.
    """
    if not _has_text_examples(prompt):
        return ["\nHuman:"] if continues_text and isinstance(prompt, BaseChatPromptTemplate) else []
    separator, start, answers = prompt.example_separator, _example_start(prompt), _answers(prompt)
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


def answer_cue(prompt: Any) -> str:
    """The label that the prompt ends with, such as `A:`, which chat models tend to repeat."""
    if not _has_text_examples(prompt):
        return ""
    marks = dict.fromkeys([*prompt.input_variables, *prompt.partial_variables], _MARK)
    suffix = _with_marks(lambda: format_template(prompt.suffix, prompt.template_format, marks), {})
    cue = suffix.rpartition(_MARK)[2].strip().rpartition("\n")[2]
    return cue if cue.endswith(":") else ""


def _has_text_examples(prompt: object) -> bool:
    return isinstance(prompt, FewShot) and isinstance(prompt.example_prompt, PromptTemplate)


def _example_start(prompt: Any) -> str:
    """The fixed text that every example starts with, up to its first colon or line break."""
    marks = dict.fromkeys(prompt.example_prompt.input_variables, _MARK) | {"heading": ""}
    fixed = _with_marks(prompt.example_prompt.format, marks).partition(_MARK)[0]
    return "".join(fixed.lstrip().partition("\n")[0].partition(":")[:2])


def _answers(prompt: Any) -> list[str]:
    """Some examples' text from their answer onwards."""
    fields = set(prompt.example_prompt.input_variables) - {"heading", *prompt.input_variables}
    answers = []
    for example in source_of(prompt).sample(_SAMPLE_SIZE):
        marked = {k: _MARK + v for k, v in example.items() if k in fields and isinstance(v, str)}
        text = _with_marks(prompt.example_prompt.format, example | marked)
        answers.append(text.partition(_MARK)[2].strip())
    return answers


def _added_lines(prompt: Any) -> list[str]:
    """How the lines that the prompt's format adds begin."""
    selector = prompt.example_selector
    lines = [selector.grouping.heading_start] if isinstance(selector, ERRExampleSelector) else []
    if isinstance(prompt, EnsembleTemplate):
        lines += [
            prompt.grouping.heading_start,
            prompt.lead_in if prompt.grouping.format.lead_in else "",
        ]
    return [line for line in lines if line]


def _with_marks(format: Callable[..., str], marks: Mapping[str, Any]) -> str:
    try:
        return format(**marks)
    except Exception:  # The template needs real values, as "{price:.2f}" does.
        return ""
