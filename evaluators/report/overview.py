"""What several tables say together: counts of verdicts, and means over tasks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from evaluators.results.means import comparable_groups
from evaluators.results.tables import Result, Subject, Table, Verdict

_MANY_UNPARSED = 0.2


@dataclass(frozen=True)
class Overview:
    """A study's tables, or some of them."""

    tables: list[Table]

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(table.task for table in self.tables))

    @property
    def variants(self) -> set[str]:
        return {result.name for result in self._results}

    @property
    def baselines(self) -> list[str]:
        return list(dict.fromkeys(table.results[0].name for table in self.tables))

    @property
    def seeds(self) -> list[int]:
        return sorted({seed for result in self._results for seed in result.seed_scores})

    @property
    def by_model(self) -> dict[str, "Overview"]:
        models = defaultdict(list)
        for table in self.tables:
            models[table.model].append(table)
        return {model: Overview(tables) for model, tables in models.items()}

    @property
    def comparable_groups(self) -> list["Overview"]:
        """Groups of tables with one metric and the same variants, whose tasks can be averaged."""
        return list(map(Overview, comparable_groups(self.tables)))

    @property
    def varies_only_prompts(self) -> bool:
        """Whether a format and a selector name each variant, as in the paper's figures."""
        return all(
            one.name in (f"{one.format}/{one.selector}" + "/cot" * one.cot, one.selector)
            for one in self._results
        )

    @property
    def wins(self) -> int:
        """The number of tables in which a variant beat the baseline."""
        return sum(table.winning is not None for table in self.tables)

    @property
    def often_unparsed(self) -> int:
        """The number of scores that may say more about the replies' shape than their truth."""
        return sum(
            one.unparsed + one.cut_off + one.rejected > _MANY_UNPARSED * one.n * len(one.cells)
            for one in self._results
        )

    @property
    def tally(self) -> dict[str, Counter[Verdict]]:
        """How often each change was better, worse or neither. Formats come first."""
        counts: dict[str, Counter[Verdict]] = defaultdict(Counter)
        comparisons = [one for table in self.tables for one in table.comparisons]
        for one in sorted(comparisons, key=lambda one: one.format == "vanilla"):
            change = f"{one.format} against vanilla"
            if one.format in ("vanilla", ""):
                change = f"{one.name} against {one.against}"
            is_clear = one.verdict in ("better", "worse")
            counts[change][one.verdict if is_clear else "no detectable difference"] += 1
        return dict(counts)

    @property
    def vanilla_means(self) -> dict[str, list[float | None]]:
        """The paper's Table 2: each selector's mean over comparable tasks, by model."""
        return {
            condition(result): [
                _mean([table.results[row].score for table in model.tables])
                for model in self.by_model.values()
            ]
            for row, result in enumerate(self.tables[0].results)
            if result.format == "vanilla"
        }

    @property
    def _results(self) -> list[Result]:
        return [result for table in self.tables for result in table.results]


def condition(variant: Subject) -> str:
    """What a format and its Vanilla baseline have in common."""
    return variant.selector + " with CoT" * variant.cot


def _mean(scores: Sequence[float | None]) -> float | None:
    # A mean that lacks a task could not be compared with its neighbours.
    known = [score for score in scores if score is not None]
    return fmean(known) if len(known) == len(scores) else None
