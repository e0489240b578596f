"""The prompts that a search tries, and what makes two of them alike."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, islice, product
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from ensprompt_chains import FORMATS, InputError, Selection
from ensprompt_chains.errors import explain_invalid, look_up
from evaluators.study.spec import Several
from evaluators.tasks.task import Task, Variant

MAX_CANDIDATES = 2000
_DEFAULT_K = 4


class Candidate(NamedTuple):
    """A variant, and the traits that it can share with others."""

    variant: Variant
    traits: tuple[Hashable, ...]


class Space(BaseModel, frozen=True):
    """The choices that are combined."""

    formats: Annotated[tuple[str, ...], Several, Field(min_length=1)] = (
        "vanilla",
        "err",
        "err-fixed",
    )
    selectors: Annotated[tuple[str, ...], Several, Field(min_length=1)] = (
        "fixed",
        "random",
        "bm25",
    )
    k: Annotated[tuple[PositiveInt, ...], Several, Field(min_length=1)] = (2, _DEFAULT_K, 8)
    seeds: Annotated[tuple[int, ...], Several, Field(min_length=1)] = (0, 1, 2)

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Check the fields. One that is None was not given."""
        try:
            space = cls(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            raise explain_invalid("The search", error) from None
        for name in space.formats:
            look_up("format", name, FORMATS)
        for name in space.selectors:
            Selection().replace(selector=name)
        return space

    def baseline(self, task: Task) -> Variant:
        """The user's prompt, or else Vanilla with random examples."""
        selector = "random" if task.own_prompt is None else "own"
        k = min(_DEFAULT_K, max(len(task.pool), 1))
        return Variant("vanilla", selector, k, task.recipe.cot, self.seeds[0])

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
        own = ["own"] * (task.own_prompt is not None)
        for selector, format in product(dict.fromkeys([*own, *self.selectors]), self.formats):
            # A draw that is new for each input is no better under one seed than under another.
            is_seeded = selector == "fixed" or FORMATS[format].nouns == "per-seed"
            seeds = self.seeds if is_seeded else self.seeds[:1]
            for seed, flip, k in product(seeds, (False, True), self._counts(task, selector)):
                shown = len(task.own_examples) or k if selector == "own" else k
                # Drawn examples come in any order already, and groups of one have no other.
                if not flip or (selector not in ("fixed", "random") and shown > 2):
                    variant = Variant(format, selector, k, task.recipe.cot, seed)
                    yield _candidate(task, variant, flip=flip, is_seeded=is_seeded)

    def _counts(self, task: Task, selector: str) -> list[int]:
        if selector == "own":
            return [self.baseline(task).k]  # The prompt decides, and ignores this.
        return [k for k in self.k if selector.count("+") < k <= len(task.pool)]


def _candidate(task: Task, variant: Variant, *, flip: bool, is_seeded: bool) -> Candidate:
    format, selector, k, cot, seed, *_ = variant
    best_last = task.recipe_for(variant).best_last != flip
    details = {f"k{k}": selector != "own", "reversed": flip, f"seed{seed}": is_seeded}
    name = "/".join([variant.label, *(text for text, applies in details.items() if applies)])
    source = (selector, cot, seed if selector == "fixed" else None)
    is_headed = FORMATS[format].headings != "none"
    nouns = (format, seed if FORMATS[format].nouns == "per-seed" else None)
    return Candidate(
        variant._replace(best_last=best_last, name=name),
        (selector, source, (source, k), (source, k, flip), k, cot, is_headed, nouns),
    )
