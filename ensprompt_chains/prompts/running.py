"""Batch and async calls for the ensemble templates."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_config_list, merge_configs

from ensprompt_chains.concurrency import run_in_thread
from ensprompt_chains.errors import InputError
from ensprompt_chains.prompts import tracing
from ensprompt_chains.prompts.ensemble import EnsembleTemplate, source_of
from ensprompt_chains.selectors.adapters import ForeignSelector
from ensprompt_chains.selectors.base import Example

T = TypeVar("T")
Configs = RunnableConfig | list[RunnableConfig] | None

_SHORT_INPUT = 2000  # Characters.


class RunnableEnsembleTemplate(EnsembleTemplate):
    """Selects for a whole batch at once, and keeps slow selection off the event loop."""

    async def _unblocked(self, function: Callable[..., T], inputs: dict[str, Any]) -> T:
        """Call it in a thread, unless the hop would hold up the event loop for longer."""
        is_instant = self.example_selector is None or (
            source_of(self).is_instant
            and all(isinstance(one, str) and len(one) <= _SHORT_INPUT for one in inputs.values())
        )
        if is_instant and not self.max_prompt_tokens and not tracing.is_watched():
            return function(**inputs)
        return await run_in_thread(partial(function, **inputs))

    def invoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> PromptValue:
        if tracing.needs_runs([config]):
            return super().invoke(input, config, **kwargs)
        return self._format_prompt_with_error_handling(input)

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> PromptValue:
        if tracing.needs_runs([config]):
            return await super().ainvoke(input, config, **kwargs)
        return await self._aformat_prompt_with_error_handling(input)

    def batch(
        self,
        inputs: list[Any],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[PromptValue]:
        if isinstance(source_of(self), ForeignSelector):
            return super().batch(inputs, config, return_exceptions=return_exceptions, **kwargs)
        return self._batch_together(inputs, config, return_exceptions)

    async def abatch(
        self,
        inputs: list[Any],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[PromptValue]:
        if isinstance(source_of(self), ForeignSelector):
            return await super().abatch(
                inputs, config, return_exceptions=return_exceptions, **kwargs
            )
        return await run_in_thread(self._batch_together, inputs, config, return_exceptions)

    def _batch_together(
        self, inputs: list[Any], config: Configs, return_exceptions: bool
    ) -> list[Any]:
        selections: Sequence[list[Example] | None]
        try:
            selections = self._select_batch([self._validate_input(one) for one in inputs])
        except Exception:
            selections = [None] * len(inputs)  # Each input now succeeds or fails on its own.

        def finish(examples: list[Example] | None, one: Any) -> PromptValue:
            one = self._validate_input(one)
            rendering = self.render(one) if examples is None else self._render(one, examples)
            return self.to_prompt_value(rendering)

        configs: Sequence[RunnableConfig | None]
        configs = config if isinstance(config, list) else [config] * len(inputs)
        if len(configs) != len(inputs):
            raise InputError(f"There are {len(inputs)} inputs and {len(configs)} configs.")
        needs_runs = tracing.needs_runs(configs)
        if needs_runs:
            own = RunnableConfig(tags=self.tags or [], metadata=self.metadata or {})
            configs = [merge_configs(one, own) for one in get_config_list(config, len(inputs))]
        outputs: list[Any] = []
        for one, examples, given in zip(inputs, selections, configs, strict=True):
            step = partial(finish, examples)
            try:
                outputs.append(
                    self._call_with_config(step, one, given, "prompt", self._serialized)
                    if needs_runs
                    else step(one)
                )
            except Exception as error:
                if not return_exceptions:
                    raise
                outputs.append(error)
        return outputs
