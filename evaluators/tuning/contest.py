"""The steps of a search: fit the classifiers, race, confirm the winner, and ship it."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache

from ensprompt_chains import InputError, ModelError
from ensprompt_chains.errors import counted
from evaluators.execution.cells import Cell
from evaluators.execution.dispatch import Executor
from evaluators.execution.fitted import ClassifierCell, reference_cells
from evaluators.execution.runner import Runner
from evaluators.store.rows import Reply, Reporting, RunRow, Search
from evaluators.terminal import progress_bar
from evaluators.tuning.budget import FitLimits, budget_per_item, search_rounds
from evaluators.tuning.candidates import Candidate, Space
from evaluators.tuning.entrants import Entrants, fit
from evaluators.tuning.race import Round, RoundScores, race
from evaluators.tuning.rounds import Rounds
from evaluators.tuning.split import Split

_UNFINISHED = "The search is unfinished. Run the same command to go on."


class Contest:
    """Making one checks the search, and costs no call."""

    def __init__(
        self, space: Space, parts: Split, entrants: Entrants, budget: int, limits: FitLimits | None
    ) -> None:
        """Without `limits`, no classifier enters."""
        self._parts, self._entrants, self._budget = parts, entrants, budget
        self._baseline = baseline = space.baseline(parts.tasks)
        prompts = space.candidates(parts.tasks)
        self._prompts = [
            one
            for one in prompts
            if (one.model, one.variant.recipe) != (baseline.model, baseline.variant.recipe)
        ]
        self._classifiers: list[Candidate] = []
        if limits:
            trait_count = len(prompts[0].traits) if prompts else 1
            self._classifiers = entrants.classifiers(limits.trial, space.seeds[0], trait_count)
        self._limits, self._final_fit = limits, limits.final if limits else 0
        if not self._prompts and not self._classifiers:
            raise InputError(
                f"There is nothing to try besides the baseline, with a pool of "
                f"{len(parts.first.pool)} examples. Name more formats or selectors, or lower k."
            )
        self._fitting_calls = 0
        self._notes: list[str] = []

    def run(self, runner: Runner, reporting: Reporting) -> RunRow:
        """Make the calls that the store lacks, and record the confirmation."""
        parts, entrants, title = self._parts, self._entrants, f"Tuning {self._parts.first.name}"
        runner.add([unfinished := entrants.cell(self._baseline, parts.confirmation)])
        begun = runner.record(title, [unfinished], [_UNFINISHED], reporting=reporting)
        with ExitStack() as stack, progress_bar("Fitting", self._budget) as bar:
            executors = {
                one.model_name: stack.enter_context(closing(Executor(one)))
                for one in entrants.on_each_model(self._baseline)
            }
            classifiers = [entrants.cell(one, parts.search) for one in self._classifiers]
            runner.add(classifiers)
            fitted = list(filter(self._can_enter, classifiers))
            bar.update(self._fitting_calls)
            final_fits = (entrants.calls_to_ship(one, self._final_fit) for one in fitted)
            rounds = search_rounds(
                self._budget - self._fitting_calls - max(final_fits, default=0),
                len(self._prompts) + len(fitted),
                len(parts.search),
                len(parts.confirmation),
            )
            bar.set_description("Searching")
            playing = Rounds(runner, executors, bar.update)
            winner, tried = self._race(runner, playing, rounds, fitted)

            bar.set_description("Confirming")
            cells = self._confirm(runner, playing, winner, begun)
        earlier = {run.search.winner for run in runner.store.runs() if run.search}
        search = Search(
            winner=winner.name,
            recipe=str(runner.store.cell(cells[1].id).row.recipe_file),
            rounds=[(one.candidates, len(one.positions)) for one in rounds],
            candidates=len(self._prompts) + len(fitted),
            tried=tried,
            budget=self._budget,
            calls=self._fitting_calls + playing.calls,
            fitting_calls=self._fitting_calls,
            confirmation_items=len(cells[0].task.items),
            unused_items=len(parts.confirmation) - len(cells[0].task.items),
            budget_per_item=budget_per_item(
                self._limits, classifier_won=winner in self._classifiers
            ),
            earlier_winners=len(earlier - {winner.name}),
        )
        return runner.record(title, cells, [*_summary(search), *self._notes], search, reporting)

    def _fit(self, cell: Cell) -> Reply | None:
        """Returns what went wrong."""
        calls, failure = fit(cell)
        self._fitting_calls += calls
        return failure

    def _can_enter(self, classifier: Cell) -> bool:
        if (failure := self._fit(classifier)) is None:
            return True
        if failure.fault == "service":  # Going on would spend the budget without the favourite.
            raise ModelError(
                "Tuning stopped, as the service failed while the classifier was fitted. Run it "
                "again to go on, or pass --no-classifier (in Python, `classifier=False`). "
                f"The failure: {failure.error}"
            )
        self._notes.append(f"{classifier.name} was left out, as its fit failed: {failure.error}")
        return False

    def _race(
        self, runner: Runner, playing: Rounds, rounds: Sequence[Round], fitted: Sequence[Cell]
    ) -> tuple[Candidate, int]:
        """The winner, and how many candidates ran."""
        classifiers = {cell.name: cell for cell in fitted}
        field = [one for one in self._classifiers if one.name in classifiers] + self._prompts
        if not field:
            raise InputError(f"There is nothing to try besides the baseline. {self._notes[0]}")

        @cache  # Most never run, and so need no selector built.
        def cell(index: int) -> Cell:
            if (made := classifiers.get(field[index].name)) is None:
                runner.add([made := self._entrants.cell(field[index], self._parts.search)])
            return made

        def play(running: list[int], positions: range) -> RoundScores:
            return playing.play(list(map(cell, running)), positions)

        listed = [(one.model, one.variant.instruction) for one in field]
        winner = race([one.traits for one in field], rounds, play, range(len(fitted)), listed)
        if playing.left_out:
            self._notes.append(
                f"The service failed on {playing.left_out:,} of the search's items, so they "
                "counted for no candidate."
            )
        if playing.rejected:
            self._notes.append(
                f"{playing.rejected:,} of the search's calls were refused or raised an error, and "
                f"counted against their candidates. The first: {playing.first_rejection}"
            )
        return field[winner], cell.cache_info().currsize

    def _confirm(
        self, runner: Runner, playing: Rounds, winner: Candidate, begun: RunRow
    ) -> list[Cell]:
        """The baseline, the winner and the reference rows, with their replies and recipes."""
        entrants, baseline = self._entrants, self._baseline.variant
        final_fit = entrants.calls_to_ship(entrants.cell(winner, []), self._final_fit)
        count = self._items_to_confirm(runner, playing, winner, final_fit)
        items = self._parts.confirmation[:count]
        before = entrants.cell(self._baseline, items, f"{baseline.name}-seed{baseline.recipe.seed}")
        after = entrants.cell(winner, items, winner.variant.name)
        is_classifier = isinstance(after, ClassifierCell)
        cells = [before, after, *reference_cells(before.task, beside_classifier=is_classifier)]
        sizes = [self._ship(runner, one) for one in cells if one is not after or not final_fit]
        runner.add(cells)
        playing.confirm(cells, range(count))
        if final_fit:  # It is paid for only if the classifier is advised.
            findings, _ = runner.read(begun.model_copy(update={"cells": [one.id for one in cells]}))
            if after.id in findings.tables[0].winner.cells:
                sizes.append(self._ship(runner, after))
                runner.add([after])  # Under its new recipe, with the replies that it has.
                playing.confirm([after], range(count))
        if max(sizes) > len(before.task.pool):
            self._notes.append(
                f"The scores are with a pool of {len(before.task.pool):,} examples. A saved recipe "
                f"that draws on the pool has all {max(sizes):,} rows, so test it on new items only."
            )
        return cells

    def _items_to_confirm(
        self, runner: Runner, playing: Rounds, winner: Candidate, reserved: int
    ) -> int:
        """How many the rest of the budget pays for, at a call each for baseline and winner."""
        items, calls = self._parts.confirmation, self._budget - self._fitting_calls - reserved
        if winner not in self._classifiers:
            return min((calls - playing.calls) // 2, len(items))
        # It answers first, as the calls that it skips pay for more items.
        runner.add([cell := self._entrants.cell(winner, items)])
        count = 0
        while more := min((calls - playing.calls - count) // 2, len(items) - count):
            playing.confirm([cell], range(count, count + more))
            count += more
        return count

    def _ship(self, runner: Runner, cell: Cell) -> int:
        """Save its chain with every example. Returns their number, or 0 if it stays as it is."""
        if not (shipped := self._entrants.to_ship(cell, self._final_fit)) or not shipped.variant:
            return 0
        runner.add([shipped])
        if failure := self._fit(shipped):
            self._notes.append(
                f"{cell.name} is saved as it was tested, as its fit to all rows failed. A "
                f"rerun tries again. The failure: {failure.error}"
            )
            return 0
        cell.shipped_as = runner.store.cell(shipped.id).row.recipe_file
        return len(shipped.variant.examples)


def _summary(search: Search) -> list[str]:
    chosen = f"{search.winner} was the only candidate."
    if search.rounds:
        searched = sum(items for _, items in search.rounds)
        tried = f"{search.tried} of {search.candidates} candidates"
        chosen = f"The search tried {tried} on {searched} items, and picked {search.winner}."
    fitting = f", {search.fitting_calls:,} of them to fit the classifier" * bool(
        search.fitting_calls
    )
    notes = [
        f"{chosen} That challenger met the baseline on {search.confirmation_items} other items, "
        f"and only those are reported. This took {search.calls:,} of {search.budget:,} "
        f"calls{fitting}.",
        f"The challenger's recipe is {search.recipe} in the run folder.",
    ]
    if search.earlier_winners:
        notes.append(
            "Earlier searches in this folder had "
            f"{counted(search.earlier_winners, 'other winner')}. "
            "Each gain is fair alone, but the largest of them is overstated."
        )
    return notes
