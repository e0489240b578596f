"""ERR's headings, delivered by a selector so that a stock template can show them."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Self

from langchain_core.example_selectors import BaseExampleSelector

from ensprompt_chains.prompts.formats import Grouping
from ensprompt_chains.prompts.nouns import label_fields
from ensprompt_chains.selectors.adapters import adapt
from ensprompt_chains.selectors.base import Example, ExampleSelector, Request
from ensprompt_chains.selectors.editing import Edit, Inputs
from ensprompt_chains.selectors.random import RandomExampleSelector
from ensprompt_chains.selectors.validation import read_complete_examples


class ERRExampleSelector(ExampleSelector):
    """Adds a `heading` key to another selector's examples.

    It holds the heading and a newline on a group's first example, and is empty on the others.
    Start the example prompt with `{heading}` to show it.
    """

    def __init__(
        self,
        selector: BaseExampleSelector,
        *,
        seed: int = 0,
        groups: int | None = None,
        format: str = "err",
        labels: Sequence[str] = (),
    ) -> None:
        self.selector = adapt(selector)
        self.grouping = Grouping.of(format, groups=groups, seed=seed, labels=labels)

    @classmethod
    def from_examples(
        cls,
        examples: Iterable[Mapping[str, Any]],
        k: int = 4,
        *,
        seed: int = 0,
        input_keys: Sequence[str] | None = None,
        fixed: bool = False,
        spread: bool | str = False,
        **options: Any,
    ) -> Self:
        """Head `k` random examples, drawn as `RandomExampleSelector` draws them."""
        drawn = RandomExampleSelector(
            examples, k=k, input_keys=input_keys, seed=seed, fixed=fixed, spread=spread
        )
        return cls(drawn, seed=seed, **options)

    @classmethod
    def from_file(cls, path: str | PathLike[str], k: int = 4, **options: Any) -> Self:
        """`from_examples` on the rows of a file."""
        return cls.from_examples(
            read_complete_examples(path, options.get("input_keys")), k, **options
        )

    @property
    def input_keys(self) -> list[str] | None:
        return self.selector.input_keys

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        return [
            self._headed(examples, request.inputs)
            for request, examples in zip(requests, self.selector.choose(requests), strict=True)
        ]

    def _headed(self, examples: list[Example], inputs: Mapping[str, Any]) -> list[Example]:
        # One fixed set of examples has no query, but its nouns still change with the input.
        text = self.selector.query_text(inputs) or self.query_text(inputs)
        keys = {key for example in examples for key in example}
        fields = label_fields(keys, self.input_keys or (), examples, inputs)
        taken = self.grouping.taken_nouns(self.selector, examples, fields)
        return [
            {**example, "heading": f"{group.heading}\n" if group.heading and not i else ""}
            for group in self.grouping.arrange(examples, text, taken)
            for i, example in enumerate(group.examples)
        ]

    def sample(self, limit: int) -> list[Example]:
        return [{**example, "heading": ""} for example in self.selector.sample(limit)]

    def check_example(self, example: Example) -> None:
        self.selector.check_example(example)

    def add_example(self, example: Example) -> Any:
        return self.selector.add_example(example)

    def prepare_edit(self, inputs: Inputs, new: Example | None) -> Edit:
        return self.selector.prepare_edit(inputs, new)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.selector!r})"
