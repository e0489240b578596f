"""A cell is one variant on one task and model: the very chain that an app would run."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.prompt_values import PromptValue, StringPromptValue

from ensprompt_chains import hold_out
from ensprompt_chains.seeding import draw
from evaluators.study.engine import Request
from evaluators.tasks.task import Task

TURN = 64


class Prompted(NamedTuple):
    """One item's prompt, with what went into it."""

    #: Names the call: a digest of the model's settings and the prompt.
    key: bytes
    value: PromptValue
    text: str
    examples: Sequence[dict[str, Any]] = ()
    nouns: Sequence[str] = ()
    dropped: int = 0


@dataclass(frozen=True)
class Cell:
    """A chain in its parts, so that the runner can store what passes between them."""

    id: int
    task: Task
    prompt: Any
    request: Request
    model_id: bytes

    def prompts(self, positions: Sequence[int]) -> list[Prompted | ValueError]:
        """The items' prompts. One that cannot be made, as it is too long, fails alone."""
        inputs = [self.task.items[position].inputs for position in positions]
        try:
            with hold_out(self.task.input_keys):
                return [*self._render(inputs)]
        except ValueError as error:
            return [self.prompts([one])[0] for one in positions] if positions[1:] else [error]

    def _render(self, inputs: list[dict[str, Any]]) -> list[Prompted]:
        if hasattr(self.prompt, "render_batch"):
            return [
                self._keyed(
                    self.prompt.to_prompt_value(one),
                    examples=one.examples,
                    nouns=one.nouns,
                    dropped=one.dropped,
                )
                for one in self.prompt.render_batch(inputs)
            ]
        # Inside a chat prompt, the few-shot part can be seen only through its trace.
        watchers = [_Watcher() for _ in inputs]
        values = self.prompt.batch(inputs, [{"callbacks": [one]} for one in watchers])
        return [self._keyed(value, **one.seen) for value, one in zip(values, watchers, strict=True)]

    def _keyed(self, value: PromptValue, **parts: Any) -> Prompted:
        if isinstance(value, StringPromptValue):
            kind, text = b"text", value.text
        else:
            messages = [
                one.model_dump(exclude={"id"}, exclude_defaults=True) | {"type": one.type}
                for one in value.to_messages()
            ]
            kind, text = b"chat", json.dumps(messages, ensure_ascii=False, default=str)
        content = self.model_id + kind + text.encode(errors="surrogatepass")
        return Prompted(blake2b(content, digest_size=16).digest(), value, text, **parts)


def in_turns(cells: Sequence[Cell], size: int = TURN) -> Iterator[tuple[Cell, list[int]]]:
    """All items, a few from each cell in turn, so that a run cut short still compares.

    They come in a seeded order, as the first rows of a sorted file are no fair sample.
    """
    counts = {len(cell.task.items) for cell in cells}
    orders = {count: draw(count, count, seed=0, text="turns") for count in counts}
    for start in range(0, max(counts), size):
        for cell in cells:
            if positions := orders[len(cell.task.items)][start : start + size]:
                yield cell, positions


class _Watcher(BaseCallbackHandler):
    def __init__(self) -> None:
        self.seen: dict[str, Any] = {}

    def on_chain_start(self, serialized: Any, inputs: dict[str, Any], **kwargs: Any) -> None:
        if kwargs.get("name") == "few_shot_examples":
            self.seen = inputs
