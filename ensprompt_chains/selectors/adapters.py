"""Gives a plain list, or anyone's selector, the interface of ours."""

import copy
import threading
from collections.abc import Sequence
from typing import Any

from langchain_core.example_selectors import BaseExampleSelector

from ensprompt_chains.concurrency import call_sync_or_async, map_concurrently
from ensprompt_chains.errors import InputError
from ensprompt_chains.selectors.base import Example, ExampleSelector, Request, first_allowed
from ensprompt_chains.selectors.editing import Edit, Inputs, SameInput
from ensprompt_chains.selectors.fields import SAMPLE_SIZE, QueryFields
from ensprompt_chains.selectors.validation import RequiredFields, nearest_examples

# Shared, since each use of a template wraps its list anew.
_editing = threading.Lock()


def adapt(selector: BaseExampleSelector) -> ExampleSelector:
    """The selector itself if it is one of ours, else a wrapper."""
    if isinstance(selector, ExampleSelector):
        return selector
    if not isinstance(selector, BaseExampleSelector):
        raise InputError(f"Expected a BaseExampleSelector, not a {type(selector).__name__}.")
    return ForeignSelector(selector)


class ListedExamples(ExampleSelector):
    """Every example of a list, in its order. Edits match on `match_keys`, or infer them."""

    def __init__(self, examples: list[Example], match_keys: Sequence[str] | None = None) -> None:
        self.examples = examples
        self._match_keys = match_keys

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        return [request.allowed(self.examples.copy()) for request in requests]

    def sample(self, limit: int) -> list[Example]:
        return self.examples[:limit]

    def add_example(self, example: Example) -> None:
        self.check_example(example)
        with _editing:
            self.examples.append(example)

    def prepare_edit(self, inputs: Inputs, new: Example | None) -> Edit:
        if new is not None:
            self.check_example(new)
        if not (sample := self.sample(SAMPLE_SIZE) or ([new] if new else [])):
            return lambda: False
        is_same = SameInput(inputs, QueryFields.of(sample[0], self._match_keys, sample).keys)

        def edit() -> bool:
            with _editing:
                found = [i for i, one in enumerate(self.examples) if is_same(one)]
                kept = [one for one in self.examples if not is_same(one)]
                if new is not None:
                    kept.insert(found[0] if found else len(kept), dict(new))
                self.examples[:] = kept
                return bool(found)

        return edit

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
            RequiredFields.of(sample, self.input_keys).check(example)
        elif hasattr(self.selector, "vectorstore"):
            sample = nearest_examples(lambda: self._choose_one(Request(example)))
            RequiredFields.of(sample, self.input_keys).check(example, self.input_keys or ())

    def add_example(self, example: Example) -> Any:
        self.check_example(example)
        return call_sync_or_async(self.selector.add_example, self.selector.aadd_example, example)

    def __repr__(self) -> str:
        # A pydantic selector's own repr would send its whole pool to every callback.
        return f"{type(self.selector).__name__}(...)"
