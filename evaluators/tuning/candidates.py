"""The prompts that a search tries, and what makes two of them alike."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, islice, product
from typing import NamedTuple

from pydantic import BaseModel, PositiveInt

from ensprompt_chains import FORMATS, InputError
from evaluators.study.spec import OneOrMore
from evaluators.tasks.task import ExampleSource, Task, Variant

MAX_CANDIDATES = 2000
_DEFAULT_K = 4


class Candidate(NamedTuple):
    """A variant, and the traits that it can share with others."""

    variant: Variant
    traits: tuple[Hashable, ...]


class Space(BaseModel, frozen=True):
    """The choices that are combined."""

    formats: OneOrMore[str] = ("vanilla", "err", "err-fixed")
    selectors: OneOrMore[str] = ("fixed", "random", "bm25")
    k: OneOrMore[PositiveInt] = (2, _DEFAULT_K, 8)
    seeds: OneOrMore[int] = (0, 1, 2)

    def baseline(self, task: Task) -> Variant:
        """The user's prompt, or else Vanilla with random examples."""
        selector = task.with_baseline(["random"])[0]
        return task.variant("vanilla", selector, k=_baseline_k(task), seed=self.seeds[0])

    def candidates(self, tasks: Sequence[Task]) -> list[Candidate]:
        """Every combination that gives another kind of prompt, the baseline's included."""
        found = list(islice(chain(*map(self._combine, tasks)), MAX_CANDIDATES + 1))
        if len(found) > MAX_CANDIDATES:
            raise InputError(
                f"The search has too many candidates; {MAX_CANDIDATES:,} is the most. "
                "Name fewer formats, selectors, values of k or seeds."
            )
        return found

    def _combine(self, task: Task) -> Iterator[Candidate]:
        for selector, format in product(task.with_baseline(self.selectors), self.formats):
            source = task.source(selector)
            # A draw that is new for each input is no better under one seed than under another.
            is_seeded = source.is_seeded or FORMATS[format].nouns == "per-seed"
            seeds = self.seeds if is_seeded else self.seeds[:1]
            counts = [k for k in self.k if selector.count("+") < k <= len(task.pool)]
            for seed, flip, k in product(
                seeds, (False, True), counts if source.takes_k else [_baseline_k(task)]
            ):
                shown = k if source.takes_k else len(source.given) or k
                # Groups of one have no other order.
                if not flip or (not source.is_shuffled and shown > 2):
                    variant = task.variant(format, selector, k=k, seed=seed)
                    yield _candidate(variant, source, k, flip=flip, is_seeded=is_seeded)


def _baseline_k(task: Task) -> int:
    return min(_DEFAULT_K, max(len(task.pool), 1))


def _candidate(
    variant: Variant, source: ExampleSource, k: int, *, flip: bool, is_seeded: bool
) -> Candidate:
    recipe, selector = variant.recipe, variant.selector
    details = {f"k{k}": source.takes_k, "reversed": flip, f"seed{recipe.seed}": is_seeded}
    name = "/".join([variant.name, *(text for text, applies in details.items() if applies)])
    examples = (selector, recipe.cot, recipe.seed if source.is_seeded else None)
    is_headed = FORMATS[recipe.format].headings != "none"
    nouns = (recipe.format, recipe.seed if FORMATS[recipe.format].nouns == "per-seed" else None)
    ordered = recipe.model_copy(update={"best_last": recipe.best_last != flip})
    return Candidate(
        variant._replace(name=name, recipe=ordered),
        (selector, examples, (examples, k), (examples, k, flip), k, recipe.cot, is_headed, nouns),
    )
