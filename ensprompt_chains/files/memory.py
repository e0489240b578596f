"""Examples that are in memory: dicts, LangSmith's `Example` objects, data frames and data sets."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from os import PathLike
from typing import Any

from ..errors import InputError
from .shapes import Example, reshaped, shape_of


def as_examples(source: Any) -> Iterable[Any]:
    """The rows of any table, in the shape that `read_examples` gives, but with their own types.

    The first row decides whether they have a shape, so that plain rows pass at no cost.
    """
    if isinstance(source, str | PathLike):
        raise InputError(
            f"The examples are the text {str(source)!r:.80}. For a file, pass read_examples(path)."
        )
    rows = _rows(source)
    if isinstance(rows, Sequence):
        head = [rows[0]] if rows else []
    else:
        rest = iter(rows)
        head = list(islice(rest, 1))
        rows = chain(head, rest)
    return rows if all(as_example(row) is row for row in head) else map(as_example, rows)


def as_example(record: Any) -> Any:
    """One record as an example. What is no record is left for the caller to refuse."""
    if not isinstance(record, Mapping) and hasattr(record, "inputs") and hasattr(record, "outputs"):
        metadata = getattr(record, "metadata", None) or {}
        record = {"inputs": record.inputs or {}, "outputs": record.outputs} | (
            {"metadata": metadata} if metadata else {}
        )
    return reshaped(record) if isinstance(record, Mapping) and shape_of(record) else record


def is_dataset(source: object) -> bool:
    """Whether this is a Hugging Face `Dataset`. Imports nothing."""
    return "datasets" in sys.modules and isinstance(source, sys.modules["datasets"].Dataset)


def _rows(source: Any) -> Any:
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return _frame_rows(source)
    if is_dataset(source):
        return _dataset_rows(source)
    for method in ("to_dicts", "to_pylist"):  # Polars and Arrow.
        if hasattr(source, method):
            return getattr(source, method)()
    return source


def _frame_rows(frame: Any) -> Iterator[Example]:
    # A gap turns a column of integers into floats, which convert_dtypes undoes.
    cells = frame.convert_dtypes().astype(object).where(frame.notna(), "")
    for row in cells.itertuples(index=False, name=None):
        yield {str(name): _without_arrays(one) for name, one in zip(frame, row, strict=True)}


def _without_arrays(value: Any) -> Any:
    """pandas holds a list from Parquet as a NumPy array."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return list(map(_without_arrays, value))
    if isinstance(value, dict):
        return {key: _without_arrays(one) for key, one in value.items()}
    return value


def _dataset_rows(dataset: Any) -> Iterator[Example]:
    """With the names of a `ClassLabel` in place of its numbers. -1 hides a label."""
    labels = {
        column: dict(enumerate(names))
        for column, feature in dataset.features.items()
        if (names := getattr(getattr(feature, "feature", feature), "names", None))
    }
    for row in dataset.with_format(None):
        for column, names in labels.items():
            value = row[column]
            row[column] = [*map(names.get, value)] if isinstance(value, list) else names.get(value)
        yield row
