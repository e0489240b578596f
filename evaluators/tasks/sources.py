"""Rows from wherever a user keeps them: a file, the Hugging Face hub, or memory."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ensprompt_chains import InputError, match_columns, read_examples
from ensprompt_chains.errors import require, unknown

HUB_PREFIX = "hf:"
Row = dict[str, Any]


class RowSource:
    """Rows that are read once it is known which columns are needed."""

    def __init__(self, source: Any, *, split: str | None = None) -> None:
        self.split = split
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self.name = self.path.name.partition(".")[0] if self.path else "data"
        self._rows = [] if self.path else _in_memory(source)

    def columns(self) -> list[str]:
        return list((read_examples(self.path) if self.path else self._rows)[0])

    def rows(self, columns: Sequence[str], *, any_of: Sequence[str]) -> list[Row]:
        """Every row, spelled as asked. Each has all of `columns` and at least one of `any_of`."""
        if len(any_of) == 1:
            columns, any_of = [*any_of, *columns], ()
        given = read_examples(self.path, columns=columns) if self.path else self._rows
        actual = match_columns([*any_of, *columns], list(given[0]))
        rows = [{name: _or_blank(row.get(key)) for name, key in actual.items()} for row in given]
        for number, row in enumerate(rows, 1):
            for names in [*([name] for name in columns), any_of]:
                if names and all(isinstance(row[name], str) and not row[name] for name in names):
                    raise InputError(
                        f"Row {number} of {self.name} has no value for {' or '.join(names)}. "
                        "Fill it in or remove the row."
                    )
        return rows


def _or_blank(value: Any) -> Any:
    if isinstance(value, float):  # A data frame turns a gap into NaN, and its integers into floats.
        return "" if value != value else int(value) if value.is_integer() else value
    return "" if value is None or (isinstance(value, str) and not value.strip()) else value


def row_sources(data: Any, examples: Any) -> tuple[RowSource, RowSource | None]:
    """The test rows, and the example rows where the user or the data set keeps them apart."""
    test, train, split = _splits(data)
    if examples is not None:
        train = next(one for one in reversed(_splits(examples)[:2]) if one is not None)
    table = RowSource(test, split=split)
    if _is_on_hub(data):
        table.name = data.removeprefix(HUB_PREFIX)
    return table, None if train is None else RowSource(train)


def _is_on_hub(source: object) -> bool:
    return isinstance(source, str) and source.startswith(HUB_PREFIX)


def _splits(source: Any) -> tuple[Any, Any, str | None]:
    """The rows to test on, those to learn from, and the name of the split that we chose."""
    if _is_on_hub(source):
        source = _from_hub(source.removeprefix(HUB_PREFIX))
    if not isinstance(source, Mapping):
        return source, None, None
    # Validation comes first, as many test splits hide their labels.
    tested = [name for name in ("validation", "dev", "test") if name in source]
    if tested:
        return source[tested[0]], source.get("train"), tested[0] if tested[1:] else None
    if len(source) != 1:
        raise InputError(
            f"Cannot tell which of the splits {list(source)} to test on. Pass one of them."
        )
    return next(iter(source.values())), None, None


def _from_hub(spec: str) -> Any:
    """Load `NAME`, `NAME:CONFIG`, or either with `@SPLIT`."""
    require("eval", "datasets")
    import datasets

    location, _, split = spec.partition("@")
    name, _, config = location.partition(":")
    try:
        splits = datasets.load_dataset(name, config or None)
    except Exception as error:  # The library has no common base for its many errors.
        raise InputError(f"Cannot load the data set {name!r}: {str(error)[:300]}") from None
    if not split:
        return splits
    if split not in splits:
        raise unknown("split", split, splits)
    return {"test": splits[split], "train": None if split == "train" else splits.get("train")}


def _in_memory(source: Any) -> list[Row]:
    rows = source.to_dict("records") if hasattr(source, "iloc") else source
    rows = list(rows) if isinstance(rows, Iterable) else [rows]
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(
            "The data is empty or not a table. Give a file, a Dataset, or a list of dicts."
        )
    for column, feature in (getattr(source, "features", None) or {}).items():
        if names := getattr(feature, "names", None):  # A ClassLabel; -1 marks a hidden label.
            rows = [row | {column: dict(enumerate(names)).get(row[column])} for row in rows]
    return [dict(row) for row in rows]
