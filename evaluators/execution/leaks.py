"""Refuses a prompt that shows a test item with its answer, where it could not be held out."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.prompt_values import PromptValue
from langchain_core.tracers.context import register_configure_hook

from ensprompt_chains import InputError
from ensprompt_chains.selectors.fields import as_text
from evaluators.execution.leak_search import LeakSearch, any_word
from evaluators.execution.prompt_text import folded, message_text, prompt_text
from evaluators.tasks.task import Item, Task


def check_prompt(task: Task, item: Item, prompt: object, examples: Iterable[Any] = ()) -> None:
    """Raise if the prompt holds the item twice, once as an example with its answer.

    `examples` are those that the prompt is known to show, and that merely resemble the item.
    """
    # An open watch knows the drafts that earlier steps of the chain wrote.
    watch = next((one for one in _observer.watches.copy() if one.item is item), None)
    if leak := (watch or _Watch(task, item)).leak_in(prompt_text(prompt), examples):
        raise leak


@contextmanager
def checking_prompts(task: Task, item: Item) -> Iterator[None]:
    """Raise at the end if any model was sent a prompt that `check_prompt` refuses."""
    watch = _Watch(task, item)
    _observer.watches.add(watch)
    try:
        yield
    finally:
        _observer.watches.remove(watch)
    if watch.leak:
        raise watch.leak


@dataclass(eq=False)
class _Watch:
    """What models are sent and what they reply, while a chain works on one item."""

    task: Task
    item: Item
    leak: InputError | None = None
    #: The model runs whose prompts hold the item.
    runs: set[UUID] = field(default_factory=set)
    #: What those runs wrote. A chain may show a model its own draft.
    drafts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        values = (folded(as_text(self.item.inputs.get(key, ""))) for key in self.task.input_keys)
        self.fields = list(filter(None, values))

    def see_prompt(self, text: str, run: UUID | None) -> None:
        if all(one in text for one in self.fields):
            self.leak = self.leak or self.leak_in(text)
            if run:
                self.runs.add(run)

    def see_reply(self, text: str, run: UUID) -> None:
        if run in self.runs and not any(text in one for one in self.fields):
            self.drafts.append(text)

    def leak_in(self, text: str, examples: Iterable[Any] = ()) -> InputError | None:
        task, item, fields = self.task, self.item, self.fields
        if not fields or any(text.count(one) < 2 for one in fields):
            return None
        longest = max(fields, key=len)
        shown = (folded(as_text(value)) for row in examples for value in row.values())
        look_alikes = [value for value in shown if longest in value and value not in fields]
        harmless = sorted([*look_alikes, *self.drafts], key=len, reverse=True)
        answers = {folded(str(one)) for one in (item.target, item.given_target) if one is not None}
        if any(re.search(any_word(answers), draft) for draft in self.drafts):
            return None  # A model has answered unaided, and the chain may reword that.
        labels = map(folded, task.labels or ()) if task.kind == "label" else ()
        search = LeakSearch(fields, answers, labels, folded(task.answer_column or ""))
        if not search.finds_answer(re.sub(any_word(harmless), "…", text)):
            return None
        return InputError(
            f"The model was shown a test item together with its answer: {longest!r:.80}. A score "
            "would only measure copying. Remove the test items from the chain's examples, or "
            "select examples with one of our selectors, which hold each item out."
        )


class _Observer(BaseCallbackHandler):
    """Sees what models are sent from inside a user's code, in whichever thread that runs."""

    run_inline = True

    def __init__(self) -> None:
        self.watches: set[_Watch] = set()

    def get(self) -> "_Observer | None":
        """LangChain asks this before every run. A context variable would miss plain threads."""
        return self if self.watches else None

    def on_llm_start(self, serialized: Any, prompts: list[Any], **kwargs: Any) -> None:
        for text in map(prompt_text, prompts):
            for watch in self.watches.copy():
                watch.see_prompt(text, kwargs.get("run_id"))

    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        self.on_llm_start(serialized, messages, **kwargs)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        for one in response.generations[0]:
            text = message_text(one.message) if isinstance(one, ChatGeneration) else one.text
            for watch in self.watches.copy():
                watch.see_reply(folded(text), run_id)

    def on_chain_start(self, serialized: Any, inputs: Mapping[str, Any], **kwargs: Any) -> None:
        self.on_chain_end(inputs)  # The model may be a plain function.

    def on_chain_end(self, outputs: Any, **kwargs: Any) -> None:
        if isinstance(outputs, PromptValue | str):
            self.on_llm_start(None, [outputs])


_observer = _Observer()
register_configure_hook(_observer, inheritable=True)  # type: ignore[arg-type]
