"""Shows callbacks and traces which examples and nouns a call used."""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig, RunnablePassthrough
from langchain_core.runnables.config import (
    get_callback_manager_for_config,
    var_child_runnable_config,
)

from ensprompt_chains.concurrency import call_sync_or_async
from ensprompt_chains.prompts.renderer import Rendering

_STEP: RunnablePassthrough[Any] = RunnablePassthrough(name="few_shot_examples")


def is_watched() -> bool:
    """Whether the Runnable that is now running has any callback handler."""
    return _has_handlers(var_child_runnable_config.get())


def needs_runs(configs: Sequence[RunnableConfig | None]) -> bool:
    """Whether anyone, a global tracer included, would notice the runs for these configs.

    Opening a run takes several times as long as rendering a prompt.
    """
    inherited = get_callback_manager_for_config(var_child_runnable_config.get() or {})
    return bool(inherited.handlers) or any(
        one and (_has_handlers(one) or one.get("configurable")) for one in configs
    )


def _has_handlers(config: RunnableConfig | None) -> bool:
    callbacks = config and config.get("callbacks")
    return bool(getattr(callbacks, "handlers", callbacks))


def report(rendering: Rendering) -> None:
    """Record a child run. Every tracer shows those; not all of them show custom events."""
    if is_watched():
        record: dict[str, object] = {
            "examples": rendering.examples,
            "nouns": rendering.nouns,
            "dropped": rendering.dropped,
        }
        call_sync_or_async(_STEP.invoke, _STEP.ainvoke, record)
