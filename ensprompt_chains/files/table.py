"""From numbered rows of cells, whatever the format, to checked examples of text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import zip_longest
from typing import Any

from ..errors import MAX_CHARACTERS, InputError, check_text
from .columns import match_columns
from .summary_rows import check_ends

Row = tuple[int, list[Any]]

_GAPS_SHOWN = 5


@dataclass(frozen=True)
class Table:
    """A header and the rows under it. `unit` is what the user calls a row's number."""

    header: list[str]
    rows: Iterable[Row]
    unit: str

    def examples(self, columns: Sequence[str]) -> list[dict[str, Any]]:
        """One dict for each row that is not blank, with a value in each of `columns`."""
        names = self._names(columns)
        examples, numbers = [], []
        gaps: list[tuple[int, str]] = []
        for number, cells in self.rows:
            if not any(cells):
                continue
            if (longest := max(map(len, cells))) > MAX_CHARACTERS:
                check_text(longest, f"A value in {self.unit} {number}")
            example = dict(zip_longest(names, cells[: len(names)], fillvalue=""))
            examples.append(example)
            numbers.append(number)
            for column in columns:
                if example[column] == "":  # An empty list or dict is a value.
                    gaps.append((number, column))
        if gaps:
            raise self._gaps_error(gaps)
        if not examples:
            raise InputError("There are no rows under the header. Add some examples.")
        check_ends(examples, f"{self.unit} {numbers[0]}", f"{self.unit} {numbers[-1]}")
        for name, written in zip(names, self.header, strict=True):
            if not written and not any(example[name] for example in examples):
                for example in examples:
                    del example[name]
        return examples

    def _names(self, columns: Sequence[str]) -> list[str]:
        names = [name or f"column {place}" for place, name in enumerate(self.header, 1)]
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(f"{count} columns are named {name!r}. Rename all but one.")
        spelling: dict[str, str] = {}
        for wanted, name in match_columns(columns, names).items():
            if spelling.setdefault(name, wanted) != wanted:
                raise InputError(
                    f"{spelling[name]!r} and {wanted!r} are the same column. Spell it one way."
                )
        return [spelling.get(name, name) for name in names]

    def _gaps_error(self, gaps: list[tuple[int, str]]) -> InputError:
        places = [f"{self.unit} {number}, column {name!r}" for number, name in gaps[:_GAPS_SHOWN]]
        count = "1 value is" if len(gaps) == 1 else f"{len(gaps):,} values are"
        more = f"; and {len(gaps) - _GAPS_SHOWN:,} more" if len(gaps) > _GAPS_SHOWN else ""
        return InputError(
            f"{count} missing: {'; '.join(places)}{more}. Fill in the values or delete the rows."
        )


def well_formed(text: str) -> str:
    """The text with U+FFFD for half of a surrogate pair, which no model or tokenizer accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def as_text(value: Any) -> Any:
    """A value as a person would type it. Lists and dicts keep their shape, with text inside."""
    match value:
        case str():
            # The first line of indented text, such as code, keeps its place among the others.
            text = well_formed(value).strip("\r\n").rstrip().replace("\r\n", "\n")
            return text if "\n" in text else text.lstrip()
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float():
            return "" if value != value else repr(value).removesuffix(".0")
        case datetime() if value.time() == time.min and not value.tzinfo:
            return str(value.date())
        case bytes():
            return as_text(value.decode("utf-8-sig"))
        case list() | tuple():
            return [as_text(item) for item in value]
        case dict():
            return {key: as_text(item) for key, item in value.items()}
        case _:
            return str(value)
