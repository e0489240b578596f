"""What all our selectors share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple, TypeVar

from langchain_core.example_selectors import BaseExampleSelector

from ensprompt_chains.concurrency import run_in_thread
from ensprompt_chains.errors import InputError
from ensprompt_chains.files.columns import value_at
from ensprompt_chains.files.memory import as_example
from ensprompt_chains.selectors.editing import Edit, Inputs
from ensprompt_chains.selectors.fields import SAMPLE_SIZE, input_text
from ensprompt_chains.selectors.holdout import own_row
from ensprompt_chains.selectors.validation import RequiredFields

T = TypeVar("T")
Example = dict[str, Any]
Skip = Callable[[Example], bool]


class Request(NamedTuple):
    """One input, and a test for the examples that it must not be given."""

    inputs: Mapping[str, Any]
    skip: Skip | None = None
    shown: Sequence[Example] = ()
    """What other selectors have chosen for the same prompt."""

    def allowed(self, examples: list[Example]) -> list[Example]:
        """The examples that are not skipped."""
        return list(filterfalse(self.skip, examples)) if self.skip else examples


def first_allowed(
    fetch: Callable[[int], list[T]], k: int, skip: Callable[[T], bool] | None
) -> list[T]:
    """The first `k` results that are not skipped, fetching deeper while there are more."""
    depth = k
    while True:
        found = fetch(depth)
        kept = list(filterfalse(skip, found)) if skip else found
        if len(kept) >= k or len(found) < depth:
            return kept[:k]
        depth *= 2


def check_k(k: int) -> None:
    if k < 1:
        raise InputError(f"k is {k}. Ask for at least one example.")


class ExampleSelector(BaseExampleSelector):
    """A selector that serves many inputs at once. Subclasses write `choose`."""

    #: The `Recipe` that it was loaded from, if any, for `save_recipe`.
    recipe: Any = None

    @abstractmethod
    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        """Each request's examples, best first, with the next best in place of skipped ones."""

    @property
    def input_keys(self) -> list[str] | None:
        """The input fields that the selector was told to read."""
        return None

    def query_text(self, inputs: Mapping[str, Any]) -> str:
        """The text that the choice of examples depends on."""
        if keys := self.input_keys:
            inputs = {key: value_at(inputs, key) for key in keys}
        # An input called "response" is no stray answer if it is all there is.
        return input_text(inputs) or "\n".join(v for v in inputs.values() if isinstance(v, str))

    def sample(self, limit: int) -> list[Example]:
        """Up to `limit` of the examples on offer; none if the selector cannot list them."""
        return []

    def check_example(self, example: Example) -> None:
        """Raise if `add_example` would refuse this example. Changes nothing."""
        RequiredFields.of(self.sample(SAMPLE_SIZE), self.input_keys).check(example)

    def prepare_edit(self, inputs: Inputs, new: Example | None) -> Edit:
        """A checked edit that puts `new`, or nothing, in place of the examples with this input."""
        raise InputError(
            f"{self!r} cannot replace or remove examples. Edit them where they are kept, or use a "
            "selector that holds them, or RetrieverExampleSelector over a vector store."
        )

    def upsert_example(self, example: Example) -> None:
        """Put an example in place of those with the same input, or else add it."""
        example = as_example(example)
        self.prepare_edit(example, example)()

    def remove_example(self, example: Inputs) -> bool:
        """Remove the examples with this input, and tell whether there were any."""
        return self.prepare_edit(as_example(example), None)()

    def select_batch(self, inputs: Sequence[Mapping[str, Any]]) -> list[list[Example]]:
        """`select_examples` for many inputs at once."""
        if any(isinstance(one, str) for one in inputs):
            raise InputError('Give each input as a dict of its fields, such as {"question": text}.')
        return self.choose([Request(one, own_row(one)) for one in inputs])

    def select_examples(self, input_variables: Mapping[str, Any]) -> list[Example]:
        return self.select_batch([input_variables])[0]

    async def aselect_batch(self, inputs: Sequence[Mapping[str, Any]]) -> list[list[Example]]:
        return await run_in_thread(self.select_batch, inputs)

    async def aselect_examples(self, input_variables: Mapping[str, Any]) -> list[Example]:
        return await run_in_thread(self.select_examples, input_variables)

    async def aadd_example(self, example: Example) -> Any:
        return await run_in_thread(self.add_example, example)

    async def aupsert_example(self, example: Example) -> None:
        await run_in_thread(self.upsert_example, example)

    async def aremove_example(self, example: Inputs) -> bool:
        return await run_in_thread(self.remove_example, example)
