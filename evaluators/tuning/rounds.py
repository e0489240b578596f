"""Gets a race's numbers from the runner."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NoReturn

import numpy as np

from ensprompt_chains import ModelError
from evaluators.execution.cells import TURN, Cell
from evaluators.execution.dispatch import Dispatcher, Executor
from evaluators.execution.runner import Advance, Runner
from evaluators.results.scoring import with_worst_scores
from evaluators.tuning.race import Outcomes


class Rounds:
    """A round that gave scores never changes, so a resumed race takes the same path for free."""

    def __init__(self, runner: Runner, executors: Mapping[str, Executor], advance: Advance) -> None:
        """`executors` are by their models' names."""
        self._runner, self._executors, self._advance = runner, executors, advance
        # They last through the race, and so count failures in a row across its rounds.
        self._searching = self._dispatchers(retry=False)
        #: The rounds since the last one that gave scores.
        self._lost: list[tuple[Sequence[Cell], range]] = []
        self._has_scores = False

    def play(self, cells: Sequence[Cell], positions: range) -> Outcomes:
        """The scores, higher being better, on the items for which the service failed none."""
        self._lost.append((cells, positions))
        try:
            self._ask(self._searching, cells, positions)
        except BaseException:
            self._forget_lost()
            raise
        store, scorer = self._runner.store, self._runner.scorer(cells[0].task)
        scored = [
            scorer.score(store.cell(one.id), one.task.items, scorer.metric.signature, positions)
            for one in cells
        ]
        statistics = with_worst_scores([one.statistics[positions] for one in scored])
        kept = ~np.isnan(sum(rows[:, 0] for rows in statistics))
        if kept.any() and any(one.has_replies for one in scored):
            self._lost.clear()
            self._has_scores = True
        scores: list[object] = [
            scorer.metric.aggregate(rows[kept], 1) if kept.any() else [] for rows in statistics
        ]
        costs = np.array([self._costs(cell, positions) for cell in cells])
        return Outcomes(np.array(scores) * (-1 if scorer.metric.is_loss else 1), costs[:, kept])

    def confirm(self, cells: Sequence[Cell]) -> None:
        """Get the replies to all items. As in a comparison, earlier failures are asked again."""
        asked, positions = (
            [one for one in cells if not one.is_reference],
            range(len(cells[0].task.items)),
        )
        try:
            if self._lost and not self._has_scores:  # The winner would be arbitrary.
                self._stop("no round of the search gave scores", *self._lost[0])
            self._ask(self._dispatchers(retry=True), asked, positions)
        except BaseException:
            self._forget_lost()
            raise
        for cell in cells:
            if cell.is_reference:
                self._runner.dispatcher(Executor(cell), [(cell, positions)], lambda _: None).run()

    def _dispatchers(self, *, retry: bool) -> dict[str, Dispatcher]:
        return {
            name: self._runner.dispatcher(executor, (), self._advance, retry=retry)
            for name, executor in self._executors.items()
        }

    def _ask(
        self, dispatchers: Mapping[str, Dispatcher], cells: Sequence[Cell], positions: range
    ) -> None:
        turns = [positions[start : start + TURN] for start in range(0, len(positions), TURN)]
        for name, dispatcher in dispatchers.items():
            own = [cell for cell in cells if cell.model_name == name]
            dispatcher.add((cell, turn) for turn, cell in product(turns, own))
            if dispatcher.has_work():
                dispatcher.executor.backend.check_connection()
                dispatcher.run()
            if dispatcher.gave_up:
                self._stop(f"many calls to {name} failed in a row", own, positions)
        for cell in cells:
            self._runner.finish(cell, positions)

    def _stop(self, reason: str, cells: Sequence[Cell], positions: range) -> NoReturn:
        trials = (one for cell in cells for one in self._runner.store.trials(cell.id, positions))
        error = next((one.error for one in trials if one.error), None)
        raise ModelError(
            f"Tuning stopped, as {reason}. Run it again to go on; the replies are kept. "
            f"One failure: {error}"
        )

    def _forget_lost(self) -> None:
        """Those calls said nothing of their prompts, so the next run makes them again."""
        for cells, positions in self._lost:
            for cell in cells:
                self._runner.store.forget_failures(cell.id, positions)

    def _costs(self, cell: Cell, positions: range) -> list[int]:
        """In characters, as not every model reports its tokens."""
        trials = self._runner.store.trials(cell.id, positions, with_prompts=True)
        return [len(one.prompt or "") + len(one.reply or "") for one in trials]
