"""Plays a race's rounds through the runner, and turns the replies into scores."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import NoReturn

import numpy as np

from ensprompt_chains import ModelError
from evaluators.execution.cells import TURN, Cell
from evaluators.execution.dispatch import Dispatcher, Executor
from evaluators.execution.runner import Advance, Runner
from evaluators.metrics.base import Array, Metric
from evaluators.results.scoring import ScoredCell, with_worst_scores
from evaluators.tuning.race import RoundScores

# A model that has never replied is down once it fails on this many items that another answers.
_MAX_ITEMS_MISSED = 3


class Rounds:
    """A round that gave scores never changes, so a resumed race takes the same path for free."""

    def __init__(self, runner: Runner, executors: Mapping[str, Executor], advance: Advance) -> None:
        """`executors` are by their models' names."""
        self._runner, self._executors, self._advance = runner, executors, advance
        # They last through the race, and so count failures in a row across its rounds.
        self._searching = self._dispatchers(retry=False)
        self._confirming = self._dispatchers(retry=True)
        self._calls: set[bytes | None] = set()
        #: The rounds since the last one that gave scores.
        self._lost: list[tuple[Sequence[Cell], range]] = []
        self._has_scores = False
        #: The models that have replied, and the items that each of the others has missed.
        self._replied, self._missed = set[str](), Counter[str]()
        #: The statistics of all replies so far, summed, and their number.
        self._totals: Array | float = 0.0
        self._count = 0
        #: The items that count for no candidate, as the service failed on them.
        self.left_out = 0
        #: The search's calls that were refused, and the first one's error.
        self.rejected, self.first_rejection = 0, ""

    @property
    def calls(self) -> int:
        """Those that the items so far took, in this run or an earlier one."""
        return len(self._calls)

    def play(self, cells: Sequence[Cell], positions: range) -> RoundScores:
        """The scores, higher being better, on the items for which the service failed none."""
        store, scorer = self._runner.store, self._runner.scorer(cells[0].task)
        self._lost.append((cells, positions))
        with self._retrying_lost_rounds():
            self._ask(self._searching, cells, positions)
            scored = [
                scorer.score(store.cell(one.id), one.task.items, scorer.metric.signature, positions)
                for one in cells
            ]
            self._check_models(cells, scored, positions)
        for one in scored:
            self.rejected += one.counts["rejected"]
            self.first_rejection = self.first_rejection or one.first_errors.get("rejected", "")
        statistics = with_worst_scores([one.statistics[positions] for one in scored])
        kept = ~np.isnan(sum(rows[:, 0] for rows in statistics))
        self.left_out += int((~kept).sum())
        costs = np.array([self._costs(cell, positions) for cell in cells], dtype=float)[:, kept]
        if not kept.any():
            return RoundScores(np.empty_like(costs), costs)
        if any(one.has_replies for one in scored):
            self._lost.clear()
            self._has_scores = True
        return RoundScores(self._item_scores(scorer.metric, np.array(statistics)[:, kept]), costs)

    def confirm(self, cells: Sequence[Cell], positions: range) -> None:
        """Get the replies to some items. As in a comparison, earlier failures are asked again."""
        asked = [one for one in cells if not one.is_reference]
        with self._retrying_lost_rounds():
            if self._lost and not self._has_scores:  # The winner would be arbitrary.
                self._stop("no round of the search gave scores", *self._lost[0])
            self._ask(self._confirming, asked, positions)
        for cell in cells:
            if cell.is_reference:
                self._runner.dispatcher(Executor(cell), [(cell, positions)], lambda _: None).run()

    def _item_scores(self, metric: Metric, statistics: Array) -> Array:
        """Jackknife pseudo-values: what each reply adds to the score of all replies so far.

        For a mean, that is its own score. But the macro-F1 of one item is just its accuracy.
        """
        self._totals = totals = self._totals + statistics.sum((0, 1))
        self._count = count = self._count + statistics.shape[0] * statistics.shape[1]
        without = metric.merit(totals - statistics, count - 1)
        # Rounding error must not tell equal replies apart.
        return np.asarray(count * metric.merit(totals, count) - (count - 1) * without).round(9)

    def _check_models(
        self, cells: Sequence[Cell], scored: Sequence[ScoredCell], positions: range
    ) -> None:
        """A model that is down would cost the others every round that it is in."""
        by_cell = list(zip(cells, scored, strict=True))
        self._replied |= {cell.model_name for cell, one in by_cell if one.has_replies}
        answered = {i for one in scored for i in one.usage}
        for name in dict.fromkeys(one.model_name for one in cells):
            if name in self._replied:
                continue
            own = {cell: one for cell, one in by_cell if cell.model_name == name}
            self._missed[name] += len(answered.difference(*(one.answers for one in own.values())))
            if self._missed[name] >= _MAX_ITEMS_MISSED:
                self._stop(f"the service failed on every call to {name}", list(own), positions)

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
            trials = self._runner.store.trials(cell.id, positions)
            self._calls.update(one.call for one in trials if one.called_model)

    def _stop(self, reason: str, cells: Sequence[Cell], positions: range) -> NoReturn:
        trials = (one for cell in cells for one in self._runner.store.trials(cell.id, positions))
        error = next((one.error for one in trials if one.error), None)
        raise ModelError(
            f"Tuning stopped, as {reason}. Run it again to go on; the replies are kept. "
            f"One failure: {error}"
        )

    @contextmanager
    def _retrying_lost_rounds(self) -> Iterator[None]:
        """If the run stops, the next asks those rounds again: they said nothing of a prompt."""
        try:
            yield
        except BaseException:
            for cells, positions in self._lost:
                for cell in cells:
                    self._runner.store.forget_failures(cell.id, positions)
            raise

    def _costs(self, cell: Cell, positions: range) -> list[int]:
        """In characters, as not every model reports its tokens."""
        trials = self._runner.store.trials(cell.id, positions, with_prompts=True)
        return [len(one.prompt or "") + len(one.reply or "") for one in trials]
