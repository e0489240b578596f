"""Rows from wherever a user keeps them: a file, the Hugging Face hub, or memory."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from ensprompt_chains import InputError, as_examples, match_columns, read_examples
from ensprompt_chains.errors import require, unknown
from ensprompt_chains.files.columns import has_columns, spellings, value_at
from ensprompt_chains.files.memory import is_dataset
from ensprompt_chains.files.shapes import Shape, shape_of, table_shape
from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.column_roles import Rows

HUB_PREFIX = "hf:"
Row = dict[str, Any]


class RowSource:
    """Rows that are read once it is known which columns are needed."""

    def __init__(self, source: Any, *, split: str | None = None) -> None:
        self.split = split
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self.name = self.path.name.partition(".")[0] if self.path else "data"
        #: What `rows` left out.
        self.notes: list[str] = []
        # A Dataset lies on disk, and only the rows and columns in use come into memory.
        self._dataset = source if is_dataset(source) and _is_flat(source) else None
        self._rows = [] if self.path or self._dataset is not None else _in_memory(source)

    def columns(self) -> list[str]:
        if self._dataset is not None:
            return list(self._dataset.column_names)
        return list(self.as_given[0])

    @cached_property
    def as_given(self) -> Rows:
        """Every row, with all its columns and its gaps."""
        if self._dataset is not None:
            return cast(Rows, self._dataset)
        return read_examples(self.path) if self.path else self._rows

    @cached_property
    def shape(self) -> Shape | None:
        """The parts that the fields play in a chat log or a LangSmith export."""
        return None if self._dataset is not None else table_shape(self.as_given)

    @property
    def has_outputs_in_columns(self) -> bool:
        """Whether this is LangSmith's CSV export, whose cells have lost their types."""
        shape = self.shape if self.path else None
        return bool(shape and not shape.context) and not has_columns(self.columns(), ["inputs"])

    def values(self, column: str) -> list[Any]:
        """A column of rows that have a shape."""
        return [row.get(column) for row in self.as_given]

    def rows(
        self,
        columns: Sequence[str],
        *,
        any_of: Sequence[str],
        size: int | None,
        seed: int,
        allows_no_answer: bool = False,
    ) -> list[Row]:
        """Rows named as asked. Each has all of `columns` and at least one of `any_of`.

        The last of `columns` is the answer. Of a Dataset, a seeded sample of `size` rows is read.
        """
        if self._dataset is not None:
            self._rows = self._labelled([*any_of, *columns], size, seed)
        wanted = [*any_of, *columns]
        if allows_no_answer:
            columns = columns[:-1]
        if len(any_of) == 1:
            columns, any_of = [*any_of, *columns], ()
        given = read_examples(self.path, columns=columns) if self.path else self._rows
        actual = spellings(wanted, given)
        rows = [{n: _or_blank(value_at(row, key)) for n, key in actual.items()} for row in given]
        for number, row in enumerate(rows, 1):
            for names in [*([name] for name in columns), any_of]:
                if names and all(isinstance(row[name], str) and not row[name] for name in names):
                    raise InputError(
                        f"Row {number} of {self.name} has no value for {' or '.join(names)}. "
                        "Fill it in or remove the row."
                    )
        return rows

    def _labelled(self, columns: Sequence[str], size: int | None, seed: int) -> list[Row]:
        assert self._dataset is not None
        every = self.columns()
        tops = [one if has_columns(every, [one]) else one.partition(".")[0] for one in columns]
        names = [match_columns(tops, every)[name] for name in tops]
        dataset = self._dataset.select_columns(list(dict.fromkeys(names)))
        answers = dataset.with_format("arrow")[:][names[-1]]
        known = answers.is_valid().to_numpy(zero_copy_only=False)
        if hasattr(dataset.features[names[-1]], "names"):  # In a ClassLabel, -1 hides the label.
            known &= answers.fill_null(-1).to_numpy() >= 0
        kept = np.flatnonzero(known)
        if not len(kept):
            raise InputError(
                f"No row of {self.name} has a {names[-1]!r}. Name another split, as in NAME@dev."
            )
        if skipped := len(known) - len(kept):
            self.notes.append(f"{skipped:,} rows of {self.name} have no label, and were skipped.")
        if size and size < len(kept):
            self.notes.append(
                f"With a limit, {size:,} of the {len(kept):,} rows of {self.name} were read."
            )
            kept = kept[sorted(draw(size, len(kept), seed=seed, text="limit"))]
        return _in_memory(dataset.select(kept))


def _is_flat(dataset: Any) -> bool:
    return not len(dataset) or shape_of(dataset[0]) is None


def _or_blank(value: Any) -> Any:
    if isinstance(value, float):  # A data frame turns a gap into NaN, and its integers into floats.
        return "" if value != value else int(value) if value.is_integer() else value
    return "" if value is None or (isinstance(value, str) and not value.strip()) else value


def row_sources(data: Any, examples: Any) -> tuple[RowSource, RowSource | None]:
    """The test rows, and the example rows where the user or the data set keeps them apart."""
    test, train, split = _splits(data)
    if examples is not None:
        named, learned, _ = _splits(examples)
        train = named if learned is None or (_is_on_hub(examples) and "@" in examples) else learned
    table = RowSource(test, split=split)
    if _is_on_hub(data):
        table.name = data.removeprefix(HUB_PREFIX)
    if train is None:
        return table, None
    pool = RowSource(train)
    pool.name = pool.name if pool.path else "the examples"
    return table, pool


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
    is_table = isinstance(source, Iterable) or hasattr(source, "columns") or is_dataset(source)
    rows = list(as_examples(source)) if is_table else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(
            "The data is empty or not a table. Give a file, a Dataset, or a list of dicts."
        )
    return [dict(row) for row in rows]
