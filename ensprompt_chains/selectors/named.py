"""The selectors that a recipe or a command can name. A new one is a row in `SELECTORS`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, PositiveInt, field_validator, model_validator

import ensprompt_chains
from ensprompt_chains.errors import MAX_EXAMPLES, InputError, unknown, validated
from ensprompt_chains.files import as_examples
from ensprompt_chains.retrieval.pool import Pool
from ensprompt_chains.selectors.adapters import ListedExamples
from ensprompt_chains.selectors.base import Example, ExampleSelector
from ensprompt_chains.selectors.concatenated import ConcatenatedExampleSelector
from ensprompt_chains.selectors.fields import QueryFields
from ensprompt_chains.selectors.pooled import PoolSelector

_SPREAD = "-spread"


class Selection(BaseModel, frozen=True, extra="forbid"):
    """A selector as plain data. `bm25+polynomial` concatenates two, which share `k`.

    A name such as `bm25-spread` is short for `bm25` with `spread=True`.
    """

    selector: str = "bm25"
    k: PositiveInt = 4
    seed: int = 0
    input_keys: tuple[str, ...] | None = None
    #: The language of the input, for the selectors that parse it.
    language: str | None = None
    embeddings: str | None = None
    #: Whether concatenated selectors avoid each other's picks.
    distinct: bool = True
    #: The field whose labels the examples are spread over, or True to infer it.
    spread: bool | str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or not isinstance(name := fields.get("selector"), str):
            return fields
        if name.endswith(_SPREAD):
            name = name.removesuffix(_SPREAD)
            fields = fields | {"selector": name, "spread": fields.get("spread") or True}
        if name == "fixed" and fields.get("spread"):
            raise InputError(
                "'fixed' shows all its examples, so it cannot spread a choice of them."
            )
        return fields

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
            return ListedExamples(list(map(dict, as_examples(examples))), self.input_keys)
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

    def as_of_now(self, selector: ExampleSelector) -> tuple[Self, Pool | list[Example]]:
        """The selection and examples from which `build` gives this selector again, with edits."""
        if isinstance(selector, ConcatenatedExampleSelector):
            selector = selector.selectors[0]
        if not isinstance(selector, PoolSelector):
            return self, selector.sample(MAX_EXAMPLES)
        pool, keys = Pool(selector.pool), selector.fields.keys
        # Inferred again from edited examples, the fields could be others.
        is_inferable = QueryFields.of(pool[0], self.input_keys, pool).keys == keys
        input_keys = self.input_keys if is_inferable else keys
        return self.replace(input_keys=input_keys, spread=selector.spread), pool


def _row(public_name: str, *fields: str) -> Callable[..., ExampleSelector]:
    """A builder that passes these fields of a selection to a class, which it imports lazily."""

    def build(selection: Selection, pool: Pool, **options: Any) -> ExampleSelector:
        options |= selection.model_dump(include={*fields, "spread"}, exclude_none=True)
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
