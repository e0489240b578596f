"""What the string and the chat template share: their options, and how those are rendered."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnablePassthrough, ensure_config
from pydantic import ConfigDict, Field

from ensprompt_chains.concurrency import call_sync_or_async
from ensprompt_chains.errors import InputError
from ensprompt_chains.files import as_examples
from ensprompt_chains.prompts.budget import within_budget
from ensprompt_chains.prompts.formats import Grouping
from ensprompt_chains.prompts.nouns import label_fields
from ensprompt_chains.prompts.renderer import Rendering, Separators, render
from ensprompt_chains.prompts.second_pass import SecondPass, first_pass
from ensprompt_chains.prompts.selecting import Call, SelectingTemplate
from ensprompt_chains.prompts.stock import (
    FewShot,
    fields_of,
    format_part,
    format_template,
    has_own_formatting,
    source_of,
    variables_of,
)
from ensprompt_chains.prompts.tool_turns import example_turns
from ensprompt_chains.prompts.values import STYLES, Style, shown_as_json
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.fields import field_of, input_text

T = TypeVar("T")


class EnsembleTemplate(SelectingTemplate):
    """A few-shot template in one of the formats. Not used directly."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid", populate_by_name=True)

    example_separator: str = "\n\n"

    format_name: str = Field("word-syntax", alias="format")
    """One of the names in `FORMATS`. Pass it as `format`."""
    nouns: tuple[str, ...] | None = None
    """One noun per heading, in place of the format's."""
    qualifier: str | None = None
    """The word before each noun, in place of the format's."""
    groups: int | None = None
    """How many groups. By default one per noun, or per concatenated selector, or else two."""
    lead_in: str = "Consider the following input."
    """The line before the input, in the formats that have one."""
    seed: int = 0
    """With the input, decides the random nouns."""
    labels: tuple[str, ...] = ()
    """Labels that no random noun may equal, besides the answers of the examples."""
    best_last: bool = False
    """Reverse each group, so that its best example is the nearest to the input."""
    prefix_separator: str | None = None
    """What follows the prefix. By default, the example separator."""
    shown_as: dict[str, Style] | None = None
    """Fields whose list is shown as lettered `options`, or as a `transcript` of messages."""
    reply_end: str | None = None
    """Text at which `few_shot_chain` ends a reply, besides the start of another example."""
    max_prompt_tokens: int | None = Field(None, gt=0)
    """Drop the weakest examples until the prompt has at most this many tokens."""
    count_tokens: Callable[[Any], int] | None = Field(None, exclude=True)
    """Counts the tokens in what the template gives: a string, or a list of messages."""

    def __init__(self, **kwargs: Any) -> None:
        if kwargs.get("examples") is not None and kwargs.get("example_selector") is not None:
            raise InputError("Both `examples` and `example_selector` are given. Pass only one.")
        if kwargs.get("examples") is not None:
            kwargs["examples"] = list(as_examples(kwargs["examples"]))
        declared = kwargs.get("input_variables") or ()
        super().__init__(**kwargs)
        if self.max_prompt_tokens and not self.count_tokens:
            raise InputError(
                "`max_prompt_tokens` needs `count_tokens`, such as your model's `get_num_tokens`."
            )
        _ = self.grouping  # A wrong format fails now.
        self.input_variables = self._needed_variables(declared)
        for position, example in enumerate(self.examples or []):
            self._format_example(example, position)  # A faulty example fails now.

    def _shown_variables(self) -> set[str]:
        parts = [self.prefix, self.suffix]
        if isinstance(self.prefix, str) and isinstance(self.suffix, str):
            # A Jinja block may open in one and close in the other.
            parts = [self.prefix + self.suffix]
        return {name for part in parts for name in variables_of(part, self.template_format)}

    def _needed_variables(self, declared: Sequence[str]) -> list[str]:
        needed = self._shown_variables()
        if self.example_selector is not None:
            needed.update(source_of(self).input_keys or ())
            # With a suffix, an example's field that it does not show is the answer.
            answers = self.example_prompt.input_variables if self.suffix else ()
            needed.update(set(declared).difference(answers))
        return sorted(needed.difference(self.partial_variables))

    @classmethod
    def _converted_fields(cls, prompt: FewShot, options: dict[str, Any]) -> dict[str, Any]:
        """The arguments for `from_prompt`: the old prompt's, apart from its format."""
        if has_own_formatting(prompt):
            raise InputError(
                f"{type(prompt).__name__} formats itself in its own way, which would be lost. "
                "Give it an ERRExampleSelector instead, or subclass our template."
            )
        fields = {name: one for name, one in fields_of(prompt).items() if name in cls.model_fields}
        fields.setdefault("stock_rules", True)
        fields["prefix"] = fields.get("prefix") or ""
        for name in ("format_name", "nouns", "qualifier"):
            fields.pop(name, None)
        if "examples" in options or "example_selector" in options:
            fields |= {"examples": None, "example_selector": None}
        return fields | options

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**fields_of(self) | changes)

    def partial(self, **kwargs: str | Callable[[], str]) -> Self:
        return self.replace(
            input_variables=[name for name in self.input_variables if name not in kwargs],
            partial_variables={**self.partial_variables, **kwargs},
        )

    @abstractmethod
    def _output(self, rendering: Rendering) -> Any:
        """A rendering as a string or as messages."""

    @property
    def grouping(self) -> Grouping:
        return Grouping.of(
            self.format_name,
            nouns=tuple(self.nouns) if self.nouns else None,
            qualifier=self.qualifier,
            groups=self.groups,
            seed=self.seed,
            best_last=self.best_last,
            labels=self.labels,
        )

    def _shows_lead_in(self) -> bool:
        return True

    def _format_example(self, example: Example, position: int) -> str | Sequence[BaseMessage]:
        prompt = self.example_prompt
        format = prompt.format if self.has_text_examples else prompt.format_messages
        # `FewShotPromptWithTemplates` passes every field, and lets Jinja skip a missing one.
        is_whole = self.stock_rules and not isinstance(self.suffix, str)
        may_lack = is_whole and getattr(prompt, "template_format", "f-string") != "f-string"
        values = dict(example) if is_whole else {}
        for key in () if may_lack else prompt.input_variables:
            is_given = self.stock_rules and key in example
            values[key] = example[key] if is_given else field_of(example, key, position)
        formatted: str | Sequence[BaseMessage] = format(**self._as_shown(values))
        if self.stock_rules or isinstance(formatted, str):
            return formatted
        return example_turns(formatted, values.values(), position)

    def _as_shown(self, values: dict[str, Any]) -> dict[str, Any]:
        if styles := self.shown_as:
            values = values | {k: STYLES[styles[k]](values[k]) for k in styles.keys() & values}
        return values if self.stock_rules else {k: shown_as_json(v) for k, v in values.items()}

    def _text_for_nouns(self, instruction: str, query: str, inputs: Mapping[str, Any]) -> str:
        if not query:
            return input_text(inputs) or ""
        if self.lead_in or self.asks_question():
            return instruction + query
        # The lead-in has moved to a later message, which holds the question.
        return instruction + query + (input_text(inputs, self._shown_variables()) or "")

    def _render(self, call: Call, examples: list[Example]) -> Rendering:
        values, language = self._as_shown({**call.partials, **call.inputs}), self.template_format
        second_pass = None
        if self.stock_rules and self.has_text_examples:
            prefix, suffix = first_pass(self.prefix, values), first_pass(self.suffix, values)
            parts = {"instruction": self.prefix, "input": self.suffix}
            templates = [kind for kind, part in parts.items() if isinstance(part, str)]
            second_pass = SecondPass(language, values, call.inputs.keys(), templates)
            instruction = second_pass.unescape(prefix)
            query = second_pass.unescape(suffix, is_last=True)
            has_prefix, has_suffix = bool(prefix), bool(suffix)
        else:
            instruction = prefix = format_part(self.prefix, language, values)
            query = suffix = format_template(self.suffix, language, values)
            has_prefix, has_suffix = bool(self.prefix), bool(self.suffix)
        text = self._text_for_nouns(instruction, query, call.inputs)
        grouping, between = self.grouping, self.example_separator
        fields = label_fields(
            self.example_prompt.input_variables, self.input_variables, examples, call.inputs
        )
        taken = grouping.taken_nouns(source_of(self), examples, fields)
        separators = Separators(
            instruction=between if self.prefix_separator is None else self.prefix_separator,
            heading=between if between.strip() else "\n",
            example=between,
        )

        def lay_out(kept: list[Example]) -> Rendering:
            draft = render(
                grouping.arrange(kept, text, taken),
                self._format_example,
                instruction=prefix if has_prefix else None,
                lead_in=grouping.format.lead_in_line(self.lead_in if self._shows_lead_in() else ""),
                query=suffix if has_suffix else None,
                separators=separators,
            )
            return second_pass.apply(draft) if second_pass else draft

        if (budget := self.max_prompt_tokens) and (count := self.count_tokens):
            rendering = within_budget(
                lay_out, examples, budget, lambda draft: count(self._output(draft))
            )
        else:
            rendering = lay_out(examples)
        _trace(rendering)
        return rendering

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        # Callbacks receive the repr on every call, so it never holds the examples.
        for name, value in super().__repr_args__():
            if name not in ("examples", "example_selector", "count_tokens"):
                yield name, value
        yield "examples", source_of(self)


def with_token_budget(prompt: T, max_tokens: int | None, count_tokens: Callable[[Any], int]) -> T:
    """The prompt held to a model's limit, if it is one of ours and has no limit of its own."""
    if max_tokens and isinstance(prompt, EnsembleTemplate) and not prompt.max_prompt_tokens:
        return prompt.replace(max_prompt_tokens=max_tokens, count_tokens=count_tokens)
    return prompt


def _trace(rendering: Rendering) -> None:
    """Record a child run. Every tracer shows those; not all of them show custom events."""
    if getattr(ensure_config().get("callbacks"), "handlers", None):
        step: RunnablePassthrough[Any] = RunnablePassthrough(name="few_shot_examples")
        record = {name: getattr(rendering, name) for name in ("examples", "nouns", "dropped")}
        call_sync_or_async(step.invoke, step.ainvoke, record)
