"""Gives a plain list, or anyone's selector, the interface of ours."""

import copy
from collections.abc import Sequence
from typing import Any

from langchain_core.example_selectors import BaseExampleSelector

from ensprompt_chains.concurrency import call_sync_or_async, map_concurrently
from ensprompt_chains.errors import InputError
from ensprompt_chains.selectors.base import Example, ExampleSelector, Request, first_allowed
from ensprompt_chains.selectors.fields import SAMPLE_SIZE
from ensprompt_chains.selectors.validation import Schema, nearest_examples


def adapt(selector: BaseExampleSelector) -> ExampleSelector:
    """The selector itself if it is one of ours, else a wrapper."""
    if isinstance(selector, ExampleSelector):
        return selector
    if not isinstance(selector, BaseExampleSelector):
        raise InputError(f"Expected a BaseExampleSelector, not a {type(selector).__name__}.")
    return ForeignSelector(selector)


class ListedExamples(ExampleSelector):
    """Every example of a list, in its order."""

    def __init__(self, examples: list[Example]) -> None:
        self.examples = examples

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        return [request.allowed(self.examples) for request in requests]

    def sample(self, limit: int) -> list[Example]:
        return self.examples[:limit]

    def add_example(self, example: Example) -> None:
        self.check_example(example)
        self.examples.append(example)

    def __repr__(self) -> str:
        return f"<{len(self.examples)} examples>"


class ForeignSelector(ExampleSelector):
    """A selector from LangChain or another library."""

    def __init__(self, selector: BaseExampleSelector) -> None:
        self.selector = selector

    @property
    def input_keys(self) -> list[str] | None:
        return getattr(self.selector, "input_keys", None)

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        return map_concurrently(self._choose_one, requests)

    def _choose_one(self, request: Request) -> list[Example]:
        inputs = request.inputs if isinstance(request.inputs, dict) else dict(request.inputs)
        k, skip = getattr(self.selector, "k", None), request.skip

        def fetch(depth: int | None) -> list[Example]:
            selector = self.selector
            if depth != k:
                selector = copy.copy(selector)
                selector.k = depth  # type: ignore[attr-defined]
            return call_sync_or_async(selector.select_examples, selector.aselect_examples, inputs)

        if skip and isinstance(k, int) and k > 0:
            return first_allowed(fetch, k, skip)
        return request.allowed(fetch(k))

    def check_example(self, example: Example) -> None:
        if isinstance(listed := getattr(self.selector, "examples", None), list):
            sample = [one for one in listed[:SAMPLE_SIZE] if isinstance(one, dict)]
            Schema.of(sample, self.input_keys).check(example)
        elif hasattr(self.selector, "vectorstore"):
            sample = nearest_examples(lambda: self._choose_one(Request(example)))
            Schema.of(sample, self.input_keys).check(example, self.input_keys or ())

    def add_example(self, example: Example) -> Any:
        self.check_example(example)
        return call_sync_or_async(self.selector.add_example, self.selector.aadd_example, example)

    def __repr__(self) -> str:
        # A pydantic selector's own repr would send its whole pool to every callback.
        return f"{type(self.selector).__name__}(...)"
