"""What a search did, and what its confirmation found."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from evaluators.study.cells import Cell
from evaluators.study.findings import Comparison, Findings, Result
from evaluators.study.store import Store
from evaluators.tasks.task import Variant
from evaluators.tuning.race import Round, calls_in


class Search(BaseModel, frozen=True):
    """It holds no scores: the best of many scores flatters its owner."""

    winner: str
    #: The winner's recipe, within the run folder.
    recipe: str
    #: For each round, how many candidates ran, and on how many new items.
    rounds: list[tuple[int, int]]
    candidates: int
    #: The candidates that ran. The others were judged by their traits alone.
    tried: int
    budget: int
    #: The replies that the search and the confirmation used, those of earlier runs included.
    calls: int
    confirmation_items: int
    #: How many other winners have met a baseline in this folder.
    earlier_winners: int

    @classmethod
    def of(
        cls,
        store: Store,
        winner: Variant,
        rounds: Sequence[Round],
        *cells: Cell,
        **counts: int,
    ) -> Self:
        earlier = {run["search"]["winner"] for run in store.runs() if "search" in run}
        return cls(
            winner=winner.label,
            recipe=store.cell(cells[-1].id).info["recipe_file"],
            rounds=[(one.candidates, len(one.positions)) for one in rounds],
            calls=calls_in(rounds) + sum(len(cell.task.items) for cell in cells),
            confirmation_items=len(cells[0].task.items),
            earlier_winners=len(earlier - {winner.label}),
            **counts,
        )

    @property
    def notes(self) -> list[str]:
        chosen = f"{self.winner} was the only candidate."
        if self.rounds:
            searched = sum(items for _, items in self.rounds)
            field = f"{self.tried} of {self.candidates} candidates"
            chosen = f"The search tried {field} on {searched} items, and picked {self.winner}."
        notes = [
            f"{chosen} That challenger met the baseline on {self.confirmation_items} other items, "
            f"and only those are reported. This took {self.calls:,} of {self.budget:,} calls.",
            f"The challenger's recipe is {self.recipe} in the run folder.",
        ]
        if self.earlier_winners:
            notes.append(
                f"Earlier searches in this folder had {self.earlier_winners} other "
                f"winner{'s' * (self.earlier_winners > 1)}. Each gain is fair alone, but the "
                "largest of them is overstated."
            )
        return notes


@dataclass(frozen=True, repr=False)
class Tuning(Findings):
    """Findings with one table: the baseline and the search's winner, on the confirmation items."""

    folder: Path

    @property
    def search(self) -> Search:
        return Search.model_validate(self.run["search"])

    @property
    def baseline(self) -> Result:
        return self.results[0]

    @property
    def challenger(self) -> Result:
        """The search's winner."""
        return self.results[1]

    @property
    def gain(self) -> Comparison:
        """The challenger against the baseline."""
        return self.comparisons[0]

    @property
    def chosen(self) -> Result:
        """The challenger if it was shown to be better, and else the baseline."""
        return self.tables[0].winner

    @property
    def recipe(self) -> Path:
        """The chosen prompt's file, for `load_recipe`."""
        return self.folder / str(self.chosen.recipe)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"search": self.run["search"], "recipe": str(self.recipe)}
