"""Reads from a user's few-shot prompt which columns it needs."""

from typing import Any, NamedTuple

from langchain_core.prompts import (
    BasePromptTemplate,
)

from ensprompt_chains import InputError
from ensprompt_chains.prompts.stock import FewShot
from ensprompt_chains.selectors.fields import names_an_answer


class PromptFields(NamedTuple):
    """A prompt's variables, by what they hold."""

    #: Each input variable, and the examples' field that holds the same thing.
    inputs: dict[str, str]
    answer: str
    #: Every field that an example shows.
    shown: list[str]
    examples: list[dict[str, Any]]


def fields_in(prompt: BasePromptTemplate[Any], target: str | None) -> PromptFields:
    parts = [
        part for part in (prompt, *getattr(prompt, "messages", ())) if isinstance(part, FewShot)
    ]
    if len(parts) != 1 or not prompt.input_variables:
        raise InputError(
            "`prompt` must take the input, and be a FewShotPromptTemplate or a ChatPromptTemplate "
            "with one few-shot template in it. To score any other chain, use `evaluate`."
        )
    example_prompt = parts[0].example_prompt
    if "heading" in example_prompt.input_variables:
        raise InputError(
            "This prompt already shows headings, so it is no Vanilla baseline. "
            "Pass it without {heading} and ERRExampleSelector."
        )
    marks = {name: f"\0{name}\0" for name in example_prompt.input_variables}
    spelled = _spelled(example_prompt, marks)
    shown = sorted(marks, key=lambda name: spelled.find(marks[name]))
    written = [name for name in shown if name not in prompt.input_variables]
    if not written:
        raise InputError(
            f"The examples show only {shown}, which are all inputs. They need an answer too."
        )
    answer = target if target in written else written[-1]
    # Prompts often call the input one thing in the examples and another in the suffix.
    unmatched = [name for name in prompt.input_variables if name not in shown]
    spare = [name for name in written if name != answer and not names_an_answer(name)]
    renamed = dict(zip(unmatched, spare, strict=True)) if len(unmatched) == len(spare) == 1 else {}
    inputs = {name: renamed.get(name, name) for name in prompt.input_variables}
    return PromptFields(inputs, answer, shown, parts[0].examples or [])


def _spelled(example_prompt: Any, marks: dict[str, str]) -> str:
    if isinstance(template := getattr(example_prompt, "template", None), str):
        # The template's own text gives the order, whatever format its values need.
        for name, mark in marks.items():
            for opening in ("{", "{ "):
                for closing in " }:!|":
                    template = template.replace(opening + name + closing, mark)
        return template
    return "".join(message.text for message in example_prompt.format_messages(**marks))
