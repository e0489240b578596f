"""A variant is a name and a recipe. Its examples come from one of the task's sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ensprompt_chains import InputError, Pool, Recipe, Selection
from ensprompt_chains.chains.recipe import Prompt
from ensprompt_chains.seeding import draw

Examples = Pool | Sequence[Mapping[str, Any]]


class Variant(NamedTuple):
    """Variants of one name differ in their seed alone, and are reported together."""

    name: str
    recipe: Recipe
    #: What the recipe's pool file will hold.
    examples: Examples
    #: The name of their source, as the user gave it.
    selector: str


@dataclass(frozen=True)
class ExampleSource:
    """The task's pool, from which a selector chooses for each input."""

    #: Examples that are not in the pool.
    given: Sequence[Mapping[str, Any]] = ()
    #: The user's own prompt, where the source is a part of it.
    prompt: Prompt | None = None

    #: Whether the examples come best first.
    is_ranked = True
    #: Whether their order is chance already, so that reversing it is no other variant.
    is_shuffled = False
    #: Whether the seed decides one set of examples for all inputs.
    is_seeded = False
    takes_k = True

    def pick(
        self, pool: Pool, selection: Selection, name: str
    ) -> tuple[Selection | None, Examples]:
        """How a recipe selects, and from which examples."""
        selection = selection.replace(selector=name)
        if selection.k > len(pool):
            raise InputError(
                f"k is {selection.k}, but the pool has {len(pool)} examples. "
                "Lower k, or give more examples."
            )
        return selection, pool


class RandomExamples(ExampleSource):
    is_shuffled = True


class FixedExamples(RandomExamples):
    """One set for all inputs: the given ones if they are enough, or else a seeded draw."""

    is_ranked, is_seeded = False, True

    def pick(
        self, pool: Pool, selection: Selection, name: str
    ) -> tuple[Selection | None, Examples]:
        listing, _ = super().pick(pool, selection, name)
        if selection.k <= len(self.given):
            return listing, self.given[: selection.k]
        return listing, pool.take(draw(selection.k, len(pool), seed=selection.seed, text="fixed"))


class OwnExamples(ExampleSource):
    """Those of the user's own prompt: a list, which a recipe can hold, or else its selector's."""

    is_ranked = takes_k = False

    def pick(
        self, pool: Pool, selection: Selection, name: str
    ) -> tuple[Selection | None, Examples]:
        if self.prompt is None:
            raise InputError(
                f"The selector {name!r} is the one in your `prompt`, and none was given."
            )
        if not self.given:
            return None, ()
        return selection.replace(selector="fixed", k=len(self.given)), self.given


#: Any other name is a selector over the pool. A task may replace a row, to give it examples.
SOURCES: Mapping[str, ExampleSource] = {
    "random": RandomExamples(),
    "fixed": FixedExamples(),
    "own": OwnExamples(),
}


def check_selectors(names: Sequence[str]) -> None:
    for name in set(names) - SOURCES.keys():
        Selection().replace(selector=name)


def needs_pool(names: Sequence[str], *, has_prompt: bool) -> bool:
    """Whether examples must be set aside. A user's prompt brings its own."""
    return not has_prompt or any(SOURCES.get(name, ExampleSource()).takes_k for name in names)
