"""How a template gets its examples: for one input, or for a batch in one call to the selector."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.prompt_values import PromptValue
from langchain_core.prompts import BasePromptTemplate, StringPromptTemplate
from langchain_core.prompts.string import PromptTemplateFormat
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_config_list, merge_configs
from pydantic import ConfigDict

from ensprompt_chains.concurrency import Configs, run_in_thread
from ensprompt_chains.prompts.renderer import Rendering
from ensprompt_chains.prompts.stock import (
    source_of,
    variables_of,
)
from ensprompt_chains.selectors.adapters import ForeignSelector
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.fields import names_an_answer


class Call(NamedTuple):
    """One input, and the values that the partial variables have for it."""

    inputs: Mapping[str, Any]
    partials: dict[str, Any]


Selected = tuple[Call, list[Example]]


class _SelectorInputs(dict[str, Any]):
    """Holds more values for a selector that asks by name than for one that joins them all."""

    def __init__(self, visible: Mapping[str, Any], by_name: Mapping[str, Any]) -> None:
        super().__init__(visible)
        self._by_name = by_name

    def __missing__(self, key: str) -> Any:
        return self._by_name[key]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self._by_name.get(key, default))


class SelectingTemplate(BasePromptTemplate[Any]):
    """Selects the examples, and leaves their layout to a subclass."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    examples: list[Example] | None = None
    example_selector: BaseExampleSelector | None = None
    example_prompt: Any
    prefix: str | StringPromptTemplate = ""
    suffix: str | StringPromptTemplate
    template_format: PromptTemplateFormat = "f-string"
    stock_rules: bool = False
    """Treat escapes, values and partials as a stock template does. `from_prompt` sets it."""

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
    def _render(self, call: Call, examples: list[Example]) -> Rendering:
        """The prompt for one input and its examples."""

    @property
    def has_text_examples(self) -> bool:
        return isinstance(self.example_prompt, StringPromptTemplate)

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
        def format_one(call: Call, examples: list[Example], _: Any) -> PromptValue:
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

    def _call(self, inputs: Mapping[str, Any]) -> Call:
        partials = self.partial_variables.items()
        return Call(inputs, {key: one() if callable(one) else one for key, one in partials})

    def _for_selector(self, call: Call) -> Mapping[str, Any]:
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
