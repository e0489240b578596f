"""The formats: how examples are grouped and headed. A new format is a row in `FORMATS`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Format:
    """Where headings go, what they name, and whether a line introduces the input."""

    headings: Literal["none", "one", "per-group"]
    nouns: tuple[str, ...] | Literal["per-input", "per-seed"] = ()
    qualifier: str = "similar"
    heading: str = "Examples with {qualifier} {noun}:"
    lead_in: bool = True


# Tang, Wang, Sun and Wu (arXiv 2408.08780), except for err-fixed.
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
}
