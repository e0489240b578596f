"""Findings that can be mailed: no name or note holds an absolute path."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from evaluators.results.findings import Findings
from evaluators.results.tables import Table

T = TypeVar("T")

# An absolute path up to its last separator. The slashes of a URL or of "yes/no" start none.
_FOLDERS = re.compile(r"""(?<![^\s:='"(|])(?:/|[A-Za-z]:[/\\]+)(?:[\w.~][\w .@+~-]*[/\\]+)+""")
_NAMES = ("model", "name", "against", "variant", "baseline", "runner_up")


def without_folders(text: str) -> str:
    return _FOLDERS.sub("…/", text)


def shareable(findings: Findings) -> Findings:
    """Models whose paths end alike are numbered."""
    names, taken = {}, Counter[str]()
    for model in dict.fromkeys(result.model for result in findings.results):
        name = without_folders(model)
        taken[name] += 1
        names[model] = name if taken[name] == 1 else f"{name} ({taken[name]})"
    models = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def rename(text: str) -> str:
        return without_folders(models.sub(lambda found: names[found[0]], text))

    tables = [_renamed_table(table, rename) for table in findings.tables]
    return replace(findings, tables=tables, notes=list(map(without_folders, findings.notes)))


def _renamed_table(table: Table, rename: Callable[[str], str]) -> Table:
    def renamed(part: Any) -> Any:
        named = {field: getattr(part, field, None) for field in _NAMES}
        return part and replace(part, **{key: rename(one) for key, one in named.items() if one})

    def rekeyed(by_name: dict[str, T]) -> dict[str, T]:
        return {rename(name): value for name, value in by_name.items()}

    advice, outcomes = renamed(table.advice), table.outcomes
    return replace(
        table,
        task=without_folders(table.task),
        model=rename(table.model),
        signature=without_folders(table.signature),
        notes=list(map(without_folders, table.notes)),
        results=list(map(renamed, table.results)),
        comparisons=list(map(renamed, table.comparisons)),
        against_baseline=list(map(renamed, table.against_baseline)),
        against_examples=list(map(renamed, table.against_examples)),
        examples_against_baseline=list(map(renamed, table.examples_against_baseline)),
        advice=advice and replace(advice, likely_gain=renamed(advice.likely_gain)),
        cheapest=renamed(table.cheapest),
        outcomes=replace(
            outcomes,
            cells=rekeyed(outcomes.cells),
            statistics=rekeyed(outcomes.statistics),
            labels=rekeyed(outcomes.labels),
        ),
    )
