"""What the string and the chat template share: options, selection, batches, the token budget."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import PromptValue
from langchain_core.prompts import BasePromptTemplate, StringPromptTemplate
from langchain_core.prompts.string import PromptTemplateFormat
from langchain_core.runnables import RunnableConfig, RunnablePassthrough, ensure_config
from langchain_core.runnables.config import get_config_list, merge_configs
from pydantic import ConfigDict, Field

from ensprompt_chains.concurrency import call_sync_or_async, run_in_thread
from ensprompt_chains.errors import InputError
from ensprompt_chains.files import as_examples
from ensprompt_chains.prompts.formats import Grouping, strongest
from ensprompt_chains.prompts.nouns import label_fields, nouns_among
from ensprompt_chains.prompts.renderer import Rendering, Separators, render
from ensprompt_chains.prompts.second_pass import SecondPass, first_pass
from ensprompt_chains.prompts.stock import (
    FewShot,
    copy_with,
    fields_of,
    format_part,
    format_template,
    has_own_formatting,
    map_few_shot,
    source_of,
    variables_of,
)
from ensprompt_chains.selectors.adapters import ForeignSelector
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.fields import field_of, input_text, names_an_answer

T = TypeVar("T")
Configs = RunnableConfig | list[RunnableConfig] | None


class _Call(NamedTuple):
    """One input, and the values that the partial variables have for it."""

    inputs: Mapping[str, Any]
    partials: dict[str, Any]


Selected = tuple[_Call, list[Example]]


class _SelectorInputs(dict[str, Any]):
    """Holds more values for a selector that asks by name than for one that joins them all."""

    def __init__(self, visible: Mapping[str, Any], by_name: Mapping[str, Any]) -> None:
        super().__init__(visible)
        self._by_name = by_name

    def __missing__(self, key: str) -> Any:
        return self._by_name[key]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self._by_name.get(key, default))


class EnsembleTemplate(BasePromptTemplate[Any]):
    """A few-shot template in one of the formats. Not used directly."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid", populate_by_name=True)

    examples: list[Example] | None = None
    example_selector: BaseExampleSelector | None = None
    example_prompt: Any
    prefix: str | StringPromptTemplate = ""
    suffix: str | StringPromptTemplate
    example_separator: str = "\n\n"
    template_format: PromptTemplateFormat = "f-string"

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
    reply_end: str | None = None
    """Text at which `few_shot_chain` ends a reply, besides the start of another example."""
    stock_rules: bool = False
    """Treat escapes, `None` and partials as a stock template does. `from_prompt` sets it."""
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
            parts = [
                self.prefix + self.suffix
            ]  # A Jinja block may open in one and close in the other.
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

    def render(self, inputs: Mapping[str, Any]) -> Rendering:
        """The prompt for one input as labelled segments, with its examples and nouns."""
        call = self._call(inputs)
        return self._render(call, source_of(self).select_examples(self._for_selector(call)))

    def render_batch(self, inputs: Sequence[Mapping[str, Any]]) -> list[Rendering]:
        """`render` for many inputs, with one call to the selector."""
        return [self._render(call, examples) for call, examples in self._select_batch(inputs)]

    def batch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[PromptValue]:
        if selected := self._select_together(inputs):
            return self._format_batch(selected, config, **kwargs)
        return super().batch(inputs, config, **kwargs)

    async def abatch(
        self, inputs: list[Any], config: Configs = None, **kwargs: Any
    ) -> list[PromptValue]:
        if selected := await run_in_thread(self._select_together, inputs):
            return await run_in_thread(lambda: self._format_batch(selected, config, **kwargs))
        return await super().abatch(inputs, config, **kwargs)

    @abstractmethod
    def to_prompt_value(self, rendering: Rendering) -> PromptValue:
        """A rendering as `invoke` would return it."""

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

    @property
    def has_text_examples(self) -> bool:
        return isinstance(self.example_prompt, StringPromptTemplate)

    def _shows_lead_in(self) -> bool:
        return True

    def _select_batch(self, inputs: Sequence[Mapping[str, Any]]) -> list[Selected]:
        calls = list(map(self._call, inputs))
        examples = source_of(self).select_batch(list(map(self._for_selector, calls)))
        return list(zip(calls, examples, strict=True))

    def _select_together(self, inputs: list[Any]) -> list[Selected]:
        """Each input with its examples, or nothing if each must succeed or fail on its own."""
        names = self.input_variables
        rows = [one if isinstance(one, dict) else dict.fromkeys(names[:1], one) for one in inputs]
        is_complete = all(name in row for row in rows for name in names)
        if not is_complete or isinstance(source_of(self), ForeignSelector):
            return []
        try:
            return self._select_batch(rows)
        except Exception:
            return []

    def _format_batch(
        self, selected: list[Selected], config: Configs, return_exceptions: bool = False, **_: Any
    ) -> list[Any]:
        def format_one(call: _Call, examples: list[Example], _: Any) -> PromptValue:
            return self.to_prompt_value(self._render(call, examples))

        own = RunnableConfig(tags=self.tags or [], metadata=self.metadata or {})
        configs = [merge_configs(one, own) for one in get_config_list(config, len(selected))]
        outputs: list[Any] = []
        for (call, examples), one in zip(selected, configs, strict=True):
            try:
                step = partial(format_one, call, examples)
                outputs.append(self._call_with_config(step, dict(call.inputs), one, "prompt"))
            except Exception as error:
                if not return_exceptions:
                    raise
                outputs.append(error)
        return outputs

    def _call(self, inputs: Mapping[str, Any]) -> _Call:
        partials = self.partial_variables.items()
        return _Call(inputs, {key: one() if callable(one) else one for key, one in partials})

    def _for_selector(self, call: _Call) -> Mapping[str, Any]:
        """The inputs without a stray answer."""
        inputs, partials = call
        stray: set[str] = set()
        # A template that does not ask the question may be nested, and cannot know which are inputs.
        if self.asks_question() if self.stock_rules else self.input_variables:
            shown = self.example_prompt.input_variables
            undeclared = inputs.keys() - self.input_variables - partials.keys()
            stray = {key for key in undeclared if key in shown or names_an_answer(key)}
        given = {key: value for key, value in inputs.items() if key not in stray}
        if self.stock_rules:
            passed = partials if self.has_text_examples else {}  # As each stock template does.
            return _SelectorInputs(passed | given, {**partials, **inputs})
        named = {key: partials[key] for key in source_of(self).input_keys or () if key in partials}
        return _SelectorInputs(named | given, partials)

    def asks_question(self) -> bool:
        """Whether the suffix shows an input that the examples show too."""
        try:
            names = variables_of(self.suffix, self.template_format)
        except Exception:  # It closes a block that the prefix opens.
            return True
        shown = self.example_prompt.input_variables
        return any(name in shown and name not in self.partial_variables for name in names)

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
        formatted: str | Sequence[BaseMessage] = format(**values)
        return formatted

    def _text_for_nouns(self, instruction: str, query: str, inputs: Mapping[str, Any]) -> str:
        if not query:
            return input_text(inputs) or ""
        if self.lead_in or self.asks_question():
            return instruction + query
        # The lead-in has moved to a later message, which holds the question.
        return instruction + query + (input_text(inputs, self._shown_variables()) or "")

    def _render(self, call: _Call, examples: list[Example]) -> Rendering:
        values, language = {**call.partials, **call.inputs}, self.template_format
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
                lead_in=self.lead_in if grouping.format.lead_in and self._shows_lead_in() else "",
                query=suffix if has_suffix else None,
                separators=separators,
            )
            return second_pass.apply(draft) if second_pass else draft

        rendering = self._within_budget(lay_out, examples)
        _trace(rendering)
        return rendering

    def _within_budget(
        self, lay_out: Callable[[list[Example]], Rendering], examples: list[Example]
    ) -> Rendering:
        whole, budget, count = lay_out(examples), self.max_prompt_tokens, self.count_tokens
        if not budget or not count or count(self._output(whole)) <= budget:
            return whole

        def tokens_with(kept: int) -> int:
            return count(self._output(lay_out(strongest(examples, kept))))

        kept = bisect_right(range(len(examples)), budget, key=tokens_with) - 1
        if kept < 0:
            raise InputError(
                f"Without any example the prompt has {tokens_with(0)} tokens, and {budget} fit. "
                "Shorten the input, or use a model with a longer context."
            )
        return lay_out(strongest(examples, kept))._replace(dropped=len(examples) - kept)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        # Callbacks receive the repr on every call, so it never holds the examples.
        for name, value in super().__repr_args__():
            if name not in ("examples", "example_selector", "count_tokens"):
                yield name, value
        yield "examples", source_of(self)


def with_labels(prompt: T, labels: Sequence[str]) -> T:
    """A prompt or a chain in whose headings no random noun is one of these labels either."""

    def add(part: Any) -> Any:
        is_ours = isinstance(part, EnsembleTemplate)
        return copy_with(part, labels=(*part.labels, *labels)) if is_ours else part

    changed: T = map_few_shot(add, prompt) if nouns_among(labels) else prompt
    return changed


def _trace(rendering: Rendering) -> None:
    """Record a child run. Every tracer shows those; not all of them show custom events."""
    if getattr(ensure_config().get("callbacks"), "handlers", None):
        step: RunnablePassthrough[Any] = RunnablePassthrough(name="few_shot_examples")
        record = {name: getattr(rendering, name) for name in ("examples", "nouns", "dropped")}
        call_sync_or_async(step.invoke, step.ainvoke, record)
