"""What a run found."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from evaluators.results.tables import Comparison, Result, Table
from evaluators.results.text import tables_as_text
from evaluators.store.rows import RunRow


@dataclass(frozen=True)
class Findings:
    """A table for each task and model. Print it to read it."""

    tables: list[Table]
    #: The title, start time and package versions.
    run: RunRow
    folder: Path | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        return [result for table in self.tables for result in table.results]

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for table in self.tables for comparison in table.comparisons]

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": [
                {name: value for name, value in asdict(one).items() if name != "cells"}
                for one in self.results
            ],
            "comparisons": list(map(asdict, self.comparisons)),
            "against_baseline": [
                asdict(one) for table in self.tables for one in table.against_baseline
            ],
        }

    def __str__(self) -> str:
        return tables_as_text(self.tables, self.folder, self.notes)

    __repr__ = __str__
