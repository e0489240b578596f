"""Several selectors' examples, one group after another."""

from collections.abc import Sequence

from langchain_core.example_selectors import BaseExampleSelector

from ensprompt_chains.errors import InputError
from ensprompt_chains.files.memory import as_example
from ensprompt_chains.selectors.adapters import adapt
from ensprompt_chains.selectors.base import Example, ExampleSelector, Request
from ensprompt_chains.selectors.editing import Edit, EditLock, Inputs


class GroupedExamples(list[Example]):
    """A plain list of examples to stock templates; ours also read its groups."""

    def __init__(self, groups: Sequence[list[Example]] = ()) -> None:
        super().__init__(example for group in groups for example in group)
        self.groups = list(groups)


class ConcatenatedExampleSelector(ExampleSelector):
    """Each selector's examples in turn. An ensemble template heads each selector's group.

    A selector whose pick is already shown gives its next best; `distinct=False` allows the
    repeat, as the paper does.
    """

    def __init__(self, selectors: Sequence[BaseExampleSelector], *, distinct: bool = True) -> None:
        if not selectors:
            raise InputError("`selectors` is empty. Give at least one selector to concatenate.")
        self.selectors = [adapt(selector) for selector in selectors]
        self.distinct = distinct
        self._lock = EditLock()

    @property
    def input_keys(self) -> list[str] | None:
        keys = [key for selector in self.selectors for key in selector.input_keys or ()]
        return list(dict.fromkeys(keys)) or None

    def choose(self, requests: Sequence[Request]) -> list[list[Example]]:
        return self._lock.between_edits(lambda: self._choose_in_turn(requests))

    def _choose_in_turn(self, requests: Sequence[Request]) -> list[list[Example]]:
        groups: list[list[list[Example]]] = [[] for _ in requests]
        for selector in self.selectors:
            picked = selector.choose(requests)
            for so_far, group in zip(groups, picked, strict=True):
                so_far.append(group)
            if self.distinct:
                requests = list(map(_also_skipping, requests, picked))
        return [GroupedExamples(one) for one in groups]

    def sample(self, limit: int) -> list[Example]:
        samples = [selector.sample(limit) for selector in self.selectors]
        return [example for one in samples for example in one][:limit] if all(samples) else []

    def check_example(self, example: Example) -> None:
        for selector in self.selectors:
            selector.check_example(example)

    def add_example(self, example: Example) -> None:
        example = as_example(example)
        self.check_example(example)  # So that no selector takes what another refuses.
        with self._lock.editing():
            for selector in self._parts():
                selector.add_example(example)

    def prepare_edit(self, inputs: Inputs, new: Example | None) -> Edit:
        edits = [selector.prepare_edit(inputs, new) for selector in self._parts()]

        def edit() -> bool:
            with self._lock.editing():
                matched = [one() for one in edits]
            return any(matched)

        return edit

    def _parts(self) -> list[ExampleSelector]:
        return list({id(one): one for one in self.selectors}.values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.selectors})"


def _also_skipping(request: Request, shown: list[Example]) -> Request:
    skip = request.skip
    return request._replace(
        skip=lambda one: one in shown or bool(skip and skip(one)), shown=[*request.shown, *shown]
    )
