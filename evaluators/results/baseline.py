"""The file that a CI check compares with: each item's statistics, and none of its text."""

import ast
import inspect
import json
import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from ensprompt_chains import AnswerKind, InputError, ModelError
from ensprompt_chains.errors import explain_invalid
from ensprompt_chains.paths import write_atomically
from evaluators.metrics.base import Array, FunctionMetric, Metric
from evaluators.store.keys import digest
from evaluators.tasks.task import Item

_HOW_TO_SAVE = "save it from a chain that you trust, with --update or `evaluation.save(path)`"


@dataclass(frozen=True)
class Outcomes:
    """How one chain did on each item."""

    items: Sequence[Item]
    #: A row per item: NaN where the service failed, minus infinity where nothing could be scored.
    statistics: Array
    metric: Metric
    signature: str
    kind: AnswerKind | None
    #: The inputs that make two items the same question.
    input_keys: Sequence[str]


class Baseline(BaseModel, frozen=True, extra="forbid"):
    version: Literal[1]
    metric: str
    #: A digest of the source of a metric that is a function, as its name may be `lambda`.
    metric_source: str | None
    kind: str | None
    #: One digest of all items. A digest of each would give away short inputs, and any label.
    data: str
    #: In `_canonical_order`. None where nothing could be scored.
    statistics: list[list[FiniteFloat | None]]

    @classmethod
    def of(cls, outcomes: Outcomes) -> Self:
        if faults := int(np.isnan(outcomes.statistics).any(1).sum()):
            raise ModelError(
                f"The service failed on {faults} items, which a baseline could not guard. Run "
                "again; with a run folder (--out), only those are asked for."
            )
        rows = outcomes.statistics[_canonical_order(outcomes.items)]
        return cls(
            version=1,
            metric=outcomes.signature,
            metric_source=_source_digest(outcomes.metric),
            kind=outcomes.kind,
            data=_data_digest(outcomes.items),
            statistics=np.where(np.isneginf(rows), np.array(None), rows).tolist(),
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            raise InputError(f"There is no baseline at {path}. First {_HOW_TO_SAVE}.")
        try:
            return cls.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            problem = explain_invalid(f"The baseline {path}", error)
            raise InputError(
                f"{problem}. If a newer release wrote it, upgrade; or else {_HOW_TO_SAVE}."
            ) from None

    def write(self, path: Path) -> None:
        """An item a line, and no date, so that git shows just the items that changed."""
        if path.exists() and (old := path.read_bytes()) and b'"statistics"' not in old:
            raise InputError(f"{path} holds something other than a baseline. Choose another path.")
        header = json.dumps(self.model_dump(exclude={"statistics"}), indent=2).removesuffix("\n}")
        rows = ",\n".join(f"    [{', '.join(map(_number, row))}]" for row in self.statistics)
        write_atomically(path, [f'{header},\n  "statistics": [\n{rows}\n  ]\n}}\n'])

    def check_items(self, items: Sequence[Item]) -> None:
        if len(items) != len(self.statistics):
            raise _outdated(f"has {len(self.statistics):,} items, and the data has {len(items):,}")
        if _data_digest(items) != self.data:
            raise _outdated("was saved on other data: an input, a target or a column has changed")

    def paired_with(self, outcomes: Outcomes) -> Array:
        """The saved statistics in the order of these outcomes, which must be comparable."""
        self.check_items(outcomes.items)
        if outcomes.signature != self.metric:
            raise _outdated(f"was scored by the metric {self.metric}, not {outcomes.signature}")
        if len({self.metric_source, _source_digest(outcomes.metric)} - {None}) > 1:
            raise _outdated(f"was scored when the metric {self.metric} had other code")
        if outcomes.kind != self.kind:
            raise _outdated(f"read answers of the kind {self.kind}, not {outcomes.kind}")
        if {len(row) for row in self.statistics} != {outcomes.statistics.shape[1]}:
            raise _outdated(f"has statistics that the metric {self.metric} does not give")
        rows: Array = np.nan_to_num(np.array(self.statistics, dtype=float), nan=-np.inf)
        return rows[np.argsort(_canonical_order(outcomes.items))]


def _canonical_order(items: Sequence[Item]) -> list[int]:
    """The items' positions, in an order that does not depend on the file's."""
    keys = [_key(item) for item in items]
    return sorted(range(len(items)), key=keys.__getitem__)


def _key(item: Item) -> bytes:
    return digest(item.inputs) + digest(item.target, item.choices)


def _data_digest(items: Sequence[Item]) -> str:
    return digest(sorted(_key(item).hex() for item in items)).hex()


def _source_digest(metric: Metric) -> str | None:
    """Layout and comments do not count. None where there is no source to read."""
    function = inspect.unwrap(metric.function) if isinstance(metric, FunctionMetric) else None
    if (code := getattr(function, "__code__", None)) is None:
        return None
    sources = [
        ast.unparse(node)
        for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
        if isinstance(node, ast.Lambda | ast.FunctionDef)
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
        and len(node.args.posonlyargs + node.args.args) == code.co_argcount
    ]
    return digest(sources).hex() if sources else None


def _number(value: float | None) -> str:
    return "null" if value is None else repr(value).removesuffix(".0")


def _outdated(reason: str) -> InputError:
    return InputError(f"The baseline {reason}. Use the same data and options, or {_HOW_TO_SAVE}.")
