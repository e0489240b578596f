"""The selectors that a recipe or a command can name. A new one is a row in `SELECTORS`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, PositiveInt, field_validator

import ensprompt_chains
from ensprompt_chains.errors import InputError, unknown, validated
from ensprompt_chains.files import as_examples
from ensprompt_chains.retrieval.pool import Pool
from ensprompt_chains.selectors.adapters import ListedExamples
from ensprompt_chains.selectors.base import ExampleSelector
from ensprompt_chains.selectors.concatenated import ConcatenatedExampleSelector


class Selection(BaseModel, frozen=True, extra="forbid"):
    """A selector as plain data. `bm25+polynomial` concatenates two, which share `k`."""

    selector: str = "bm25"
    k: PositiveInt = 4
    seed: int = 0
    input_keys: tuple[str, ...] | None = None
    #: The language of the input, for the selectors that parse it.
    language: str | None = None
    embeddings: str | None = None
    #: Whether concatenated selectors avoid each other's picks.
    distinct: bool = True

    @field_validator("selector")
    @classmethod
    def _known(cls, name: str) -> str:
        if name != "fixed" and not SELECTORS.keys() >= set(name.split("+")):
            raise unknown("selector", name, ["fixed", *SELECTORS, "or two joined by +"])
        return name

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some fields changed."""
        return validated("The selection", type(self), dict(self) | changes)

    def build(self, examples: Iterable[Mapping[str, Any]]) -> ExampleSelector:
        """The selector over these examples. `fixed` shows them all, in their order."""
        if self.selector == "fixed":
            return ListedExamples([dict(example) for example in as_examples(examples)])
        pool, names = Pool(examples), self.selector.split("+")
        if self.k < len(names):
            raise InputError(f"{self.selector!r} needs k of at least {len(names)}, not {self.k}.")
        parts = [
            SELECTORS[name](
                self, pool, k=len(range(i, self.k, len(names))), input_keys=self.input_keys
            )
            for i, name in enumerate(names)
        ]
        return ConcatenatedExampleSelector(parts, distinct=self.distinct) if parts[1:] else parts[0]


def _row(public_name: str, *fields: str) -> Callable[..., ExampleSelector]:
    """Builds a class from these fields of a selection, and imports it no sooner."""

    def build(selection: Selection, pool: Pool, **options: Any) -> ExampleSelector:
        options |= selection.model_dump(include=set(fields), exclude_none=True)
        selector: ExampleSelector = getattr(ensprompt_chains, public_name)(pool, **options)
        return selector

    return build


SELECTORS = {
    "random": _row("RandomExampleSelector", "seed"),
    "bm25": _row("BM25ExampleSelector"),
    "polynomial": _row("PolynomialExampleSelector", "language"),
    "coverage": _row("CoverageExampleSelector", "language"),
    "embedding": _row("EmbeddingExampleSelector", "embeddings"),
}
