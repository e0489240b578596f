"""What a search did, and what its confirmation found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluators.results.findings import Findings
from evaluators.results.tables import Comparison, Result
from evaluators.store.rows import Search


def search_notes(search: Search) -> list[str]:
    chosen = f"{search.winner} was the only candidate."
    if search.rounds:
        searched = sum(items for _, items in search.rounds)
        field = f"{search.tried} of {search.candidates} candidates"
        chosen = f"The search tried {field} on {searched} items, and picked {search.winner}."
    notes = [
        f"{chosen} That challenger met the baseline on {search.confirmation_items} other items, "
        f"and only those are reported. This took {search.calls:,} of {search.budget:,} calls.",
        f"The challenger's recipe is {search.recipe} in the run folder.",
    ]
    if search.earlier_winners:
        notes.append(
            f"Earlier searches in this folder had {search.earlier_winners} other "
            f"winner{'s' * (search.earlier_winners > 1)}. Each gain is fair alone, but the "
            "largest of them is overstated."
        )
    return notes


@dataclass(frozen=True, repr=False)
class Tuning(Findings):
    """Findings with one table: the baseline and the search's winner, on the confirmation items."""

    folder: Path = Path()

    @property
    def search(self) -> Search:
        assert self.run.search is not None
        return self.run.search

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
        """The chosen chain's file, for `load_chain`."""
        return self.folder / str(self.chosen.recipe)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"search": self.search.model_dump(), "recipe": str(self.recipe)}
