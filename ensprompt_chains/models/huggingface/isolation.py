"""Makes `batch(..., return_exceptions=True)` fail only the inputs that are at fault."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.language_models import BaseLLM, LanguageModelInput
from langchain_core.runnables import RunnableConfig, get_config_list

from ensprompt_chains.concurrency import call_sync_or_async, run_in_thread

Configs = RunnableConfig | list[RunnableConfig] | None


class IsolatingLLM(BaseLLM):
    """`BaseLLM` gives one input's exception to every input of the batch."""

    def batch(
        self,
        inputs: list[LanguageModelInput],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        configs = get_config_list(config, len(inputs))
        options = {"return_exceptions": return_exceptions, **kwargs}
        blocking, awaitable = partial(super().batch, **options), partial(super().abatch, **options)

        def run(rows: Sequence[int]) -> dict[int, Any]:
            arguments = [inputs[row] for row in rows], [configs[row] for row in rows]
            return dict(zip(rows, call_sync_or_async(blocking, awaitable, *arguments), strict=True))

        rows = range(len(inputs))
        sound = [row for row in rows if not return_exceptions or self._accepts(inputs[row], kwargs)]
        results = run(sound)
        # Run alone, an input gets its own exception, and its callbacks hear of it.
        for row in rows:
            if row not in results or (isinstance(results[row], Exception) and len(sound) > 1):
                results |= run([row])
        return [results[row] for row in rows]

    async def abatch(
        self, inputs: list[LanguageModelInput], config: Configs = None, **kwargs: Any
    ) -> list[str]:
        return await run_in_thread(partial(self.batch, inputs, config, **kwargs))

    @abstractmethod
    def _accepts(self, prompt: LanguageModelInput, options: Mapping[str, Any]) -> bool:
        """Whether the input passes the checks that need no generating."""
