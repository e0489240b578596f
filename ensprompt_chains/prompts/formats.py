"""The formats, and how each puts examples in headed groups. A new format is a row in `FORMATS`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from ensprompt_chains.errors import InputError, look_up
from ensprompt_chains.prompts.nouns import (
    Fields,
    Nouns,
    nouns_among,
    nouns_in_examples,
    nouns_in_fields,
    random_nouns,
)
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.concatenated import GroupedExamples


@dataclass(frozen=True, slots=True)
class Format:
    """Where headings go, what they name, and whether a line introduces the input."""

    headings: Literal["none", "one", "per-group"]
    nouns: tuple[str, ...] | Literal["per-input", "per-seed"] = ()
    qualifier: str = "similar"
    heading: str = "Examples with {qualifier} {noun}:"
    #: True for the template's own line, or else a line to put in its place.
    lead_in: bool | str = True

    def lead_in_line(self, own: str) -> str:
        """The line before the input. A template whose own is empty gets none."""
        return own and (own if self.lead_in is True else self.lead_in or "")


# Not "---" or "###": a reply ends at a line that the format adds, and Markdown has those.
_DELIMITER = "====="

# Tang, Wang, Sun and Wu (arXiv 2408.08780), except for the last two.
FORMATS = {
    "vanilla": Format("none", lead_in=False),
    "word-syntax": Format("per-group", ("words", "syntax")),
    "syntax-word": Format("per-group", ("syntax", "words")),
    "different-word-syntax": Format("per-group", ("words", "syntax"), qualifier="different"),
    "word-semantics": Format("per-group", ("words", "semantics")),
    "err": Format("per-group", "per-input"),
    "single-random": Format("one", "per-input"),
    "single-example": Format("one", heading="Examples:"),
    "vanilla-lead-in": Format("none"),
    "err-fixed": Format("per-group", "per-seed"),
    "delimiters": Format("per-group", heading=_DELIMITER, lead_in=_DELIMITER),
}


class Group(NamedTuple):
    """Examples in prompt order. `heading` and `noun` are empty where the format has none."""

    examples: list[Example]
    heading: str = ""
    noun: str = ""
    #: Where the noun begins in the heading.
    noun_start: int = 0


@dataclass(frozen=True, slots=True)
class Grouping:
    """A format with the user's changes to it."""

    format: Format
    count: int | None
    seed: int
    best_last: bool
    labels: tuple[str, ...]

    @classmethod
    def of(
        cls,
        name: str,
        *,
        nouns: tuple[str, ...] | None = None,
        qualifier: str | None = None,
        groups: int | None = None,
        seed: int = 0,
        best_last: bool = False,
        labels: Sequence[str] = (),
    ) -> Self:
        chosen = look_up("format", name, FORMATS)
        if nouns and (not chosen.nouns or (chosen.headings == "one" and len(nouns) > 1)):
            raise InputError(
                f"The format {name!r} has no place for the nouns {list(nouns)}. "
                "Leave them out, or use a format such as 'err'."
            )
        if nouns or qualifier is not None:
            qualifier = chosen.qualifier if qualifier is None else qualifier
            chosen = replace(chosen, nouns=nouns or chosen.nouns, qualifier=qualifier)
        if groups is not None and groups < 1:
            raise InputError(f"groups is {groups}. Ask for at least one.")
        if chosen.headings == "per-group" and isinstance(chosen.nouns, tuple) and chosen.nouns:
            if groups not in (None, len(chosen.nouns)):
                raise InputError(
                    f"{groups} groups need {groups} nouns, not {list(chosen.nouns)}. "
                    "Pass `nouns`, or use the format 'err'."
                )
            groups = len(chosen.nouns)
        return cls(
            chosen, groups, seed, best_last, (labels,) if isinstance(labels, str) else tuple(labels)
        )

    @property
    def heading_start(self) -> str:
        """A heading up to its noun. Empty if the format has no headings."""
        chosen = self.format
        before = "" if chosen.headings == "none" else chosen.heading.partition("{noun}")[0]
        return before.replace("{qualifier} ", chosen.qualifier and f"{chosen.qualifier} ")

    def taken_nouns(self, source: object, selected: list[Example], fields: Fields) -> Nouns:
        """The nouns that are labels: given ones, or values of these fields in any example."""
        if not isinstance(self.format.nouns, str):
            return frozenset()
        return (
            nouns_among(self.labels)
            | nouns_in_examples(source, fields)
            | nouns_in_fields(selected, fields)  # Not every selector can list its examples.
        )

    def arrange(self, examples: list[Example], text: str, taken: Nouns) -> list[Group]:
        """The groups for one input's text. None is empty, so no heading stands alone."""
        parts = self._split(examples)
        if self.best_last:
            parts = [part[::-1] for part in parts]
        chosen = self.format
        if chosen.headings != "per-group":
            # Split first even so: formats then differ in their headings alone, not in order.
            parts = [[example for part in parts for example in part]]
        if chosen.headings == "none":
            return [Group(part) for part in parts if part]
        nouns: Sequence[str] = chosen.nouns or [""] * len(parts)
        if isinstance(nouns, str):
            text = text if nouns == "per-input" else ""
            nouns = random_nouns(len(parts), seed=self.seed, text=text, taken=taken)
        before, after = self.heading_start, chosen.heading.partition("{noun}")[2]
        return [
            Group(part, before + noun + after, noun, len(before))
            for part, noun in zip(parts, nouns, strict=False)
            if part
        ]

    def _split(self, examples: list[Example]) -> list[list[Example]]:
        if isinstance(examples, GroupedExamples):
            given = len(examples.groups)
            if given == self.count or (self.count is None and given > 1):
                return examples.groups
        count = self.count or 2
        size, larger = divmod(len(examples), count)
        edges = [i * size + min(i, larger) for i in range(count + 1)]
        return [examples[edges[i] : edges[i + 1]] for i in range(count)]


def strongest(examples: list[Example], count: int) -> list[Example]:
    """The best `count` examples, taken evenly from a concatenated selector's groups."""
    if not isinstance(examples, GroupedExamples):
        return examples[:count]
    groups = examples.groups
    ranks = sorted((rank, i) for i, group in enumerate(groups) for rank in range(len(group)))
    kept = [i for _, i in ranks[:count]]
    return GroupedExamples([group[: kept.count(i)] for i, group in enumerate(groups)])
