"""From numbered rows of cells, whatever the format, to checked examples."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from typing import Any, TypeVar

from ..errors import MAX_CHARACTERS, InputError, check_text
from .columns import HEAD_ROWS, has_columns, match_columns, value_at
from .shapes import Example, reshaped, shape_of
from .summary_rows import check_ends
from .values import as_cell, written_in

T = TypeVar("T")
Row = tuple[int, list[Any]]

# Every row gets every key, so keys that differ from row to row would cost rows squared.
MAX_KEYS = 1_000
_GAPS_SHOWN = 5


@dataclass(frozen=True)
class Table:
    """A header and the rows under it. `unit` is what the user calls a row's number."""

    header: list[str]
    rows: Iterable[Row]
    unit: str
    #: Whether the format has only text, so that a list or an object is written out in its cell.
    is_all_text: bool = False

    def examples(self, columns: Sequence[str], required: Sequence[str]) -> list[Example]:
        """One dict for each row that is not blank, with `columns`, and no gap in the `required`."""
        examples = self._records()
        if self.is_all_text:
            for name in next(iter(examples.values())):
                self._read_structures(examples, name)
        examples = _with_columns(self._reshaped(examples), columns)
        # An empty list or dict is a value.
        if gaps := [
            (n, name) for n, one in examples.items() for name in required if one[name] == ""
        ]:
            raise self._gaps_error(gaps)
        first, last = (f"{self.unit} {end(examples)}" for end in (min, max))
        check_ends(list(examples.values()), first, last)
        return list(examples.values())

    def _records(self) -> dict[int, Example]:
        names = [name or f"column {place}" for place, name in enumerate(self.header, 1)]
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(f"{count} columns are named {name!r}. Rename all but one.")
        records = {}
        for number, cells in self.rows:
            if not any(cells):
                continue
            if (longest := max(map(len, cells))) > MAX_CHARACTERS:
                check_text(longest, f"A value in {self.unit} {number}")
            records[number] = dict(zip_longest(names, cells[: len(names)], fillvalue=""))
        if not records:
            raise InputError("There are no rows under the header. Add some examples.")
        for name, written in zip(names, self.header, strict=True):
            if not written and not any(record[name] for record in records.values()):
                for record in records.values():
                    del record[name]
        return records

    def _read_structures(self, records: dict[int, Example], name: str) -> None:
        """Decode a column if it holds only lists and objects. Among other text, "[1]" is text."""
        values = {}
        for number, record in records.items():
            values[number] = record[name] and self._read(written_in, number, record[name])
            if values[number] is None:
                return
        for number, value in values.items():
            records[number][name] = value

    def _reshaped(self, records: dict[int, Example]) -> dict[int, Example]:
        head = islice(records.items(), HEAD_ROWS)
        first = next(filter(None, (self._read(shape_of, *row) for row in head)), None)
        if first is None:
            return records
        examples: dict[int, Example] = {}
        names: dict[str, str] = {}
        for number, record in records.items():
            examples[number] = self._read(partial(reshaped, convert=as_cell), number, record)
            if first.context and "history" not in examples[number]:
                raise InputError(
                    f"{self.unit.capitalize()} {number} has no user message with an assistant's "
                    "reply after it, as the others have. Correct its messages or remove it."
                )
            names |= dict.fromkeys(examples[number], "")
            check_key_count(len(names), self.unit, number)
        return {number: names | example for number, example in examples.items()}

    def _read(self, read: Callable[[Any], T], number: int, value: Any) -> T:
        try:
            return read(value)
        except InputError as error:
            raise in_row(error, self.unit, number) from None

    def _gaps_error(self, gaps: list[tuple[int, str]]) -> InputError:
        places = [f"{self.unit} {number}, column {name!r}" for number, name in gaps[:_GAPS_SHOWN]]
        count = "1 value is" if len(gaps) == 1 else f"{len(gaps):,} values are"
        more = f"; and {len(gaps) - _GAPS_SHOWN:,} more" if len(gaps) > _GAPS_SHOWN else ""
        return InputError(
            f"{count} missing: {'; '.join(places)}{more}. Fill in the values or delete the rows."
        )


def _with_columns(examples: dict[int, Example], columns: Sequence[str]) -> dict[int, Example]:
    """The examples with these columns spelled as given, and nested ones brought to the top."""
    first = next(iter(examples.values()))
    for name in columns:
        if "." in name and not has_columns(list(first), [name]):
            values = [value_at(example, name) for example in examples.values()]
            if any(value is not None for value in values):
                for example, value in zip(examples.values(), values, strict=True):
                    example[name] = as_cell(value)
    spelling: dict[str, str] = {}
    for wanted, name in match_columns(columns, first).items():
        if spelling.setdefault(name, wanted) != wanted:
            raise InputError(
                f"{spelling[name]!r} and {wanted!r} are the same column. Spell it one way."
            )
    if all(name == wanted for name, wanted in spelling.items()):
        return examples
    names = [spelling.get(name, name) for name in first]
    return {n: dict(zip(names, one.values(), strict=True)) for n, one in examples.items()}


def check_key_count(count: int, unit: str, number: int) -> None:
    if count > MAX_KEYS:
        raise InputError(
            f"There are over {MAX_KEYS:,} keys by {unit} {number}. "
            "Use the same keys in every object."
        )


def in_row(error: InputError, unit: str, number: int) -> InputError:
    return InputError(f"{unit.capitalize()} {number}: {error}")
