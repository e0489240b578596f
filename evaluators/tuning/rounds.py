"""Plays a search's rounds on the runner."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from ensprompt_chains import ModelError
from evaluators.execution.cells import TURN, Cell
from evaluators.execution.dispatch import Executor
from evaluators.execution.runner import Advance, Runner
from evaluators.results.scoring import with_worst_scores
from evaluators.tuning.race import Outcomes

# A model may refuse an item or two whatever the prompt. More in a row is an outage.
_MAX_BAD_ITEMS = 2


@dataclass
class Rounds:
    """A round's outcome never changes once it is stored, so a resumed race takes the same path."""

    runner: Runner
    executor: Executor
    advance: Advance
    #: The latest rounds, for as long as most of their items get no reply.
    _failing: list[tuple[Sequence[Cell], range]] = field(default_factory=list)

    def ask(self, cells: Sequence[Cell], positions: range) -> None:
        """Get every cell's replies to these items, or raise if the model is down."""
        turns = (positions[start : start + TURN] for start in range(0, len(positions), TURN))
        work = ((cell, turn) for turn, cell in product(turns, cells))
        dispatcher = self.runner.dispatcher(self.executor, work, self.advance, retry=False)
        self._failing.append((cells, positions))
        try:
            if dispatcher.has_work():
                self.executor.backend.check_connection()
                dispatcher.run()
            self._refuse_outage(cells, positions, gave_up=dispatcher.gave_up)
        except BaseException:
            # Those calls say nothing of their prompts, so the next run makes them again.
            for own, span in self._failing:
                for cell in own:
                    self.runner.store.forget_failures(cell.id, span)
            raise
        for cell in cells:
            self.runner.finish(cell, positions)

    def play(self, cells: Sequence[Cell], positions: range) -> Outcomes:
        """The scores on the items for which the service failed no candidate."""
        self.ask(cells, positions)
        store, scorer = self.runner.store, self.runner.scorer(cells[0].task)
        scored = (
            scorer.score(store.cell(one.id), one.task.items, scorer.metric.signature, positions)
            for one in cells
        )
        statistics = with_worst_scores([one.statistics[positions] for one in scored])
        kept = ~np.isnan(sum(rows[:, 0] for rows in statistics))
        scores: list[object] = [
            scorer.metric.aggregate(rows[kept], 1) if kept.any() else [] for rows in statistics
        ]
        costs = np.array([self._costs(cell, positions) for cell in cells])
        return Outcomes(np.array(scores), costs[:, kept])

    def _refuse_outage(self, cells: Sequence[Cell], positions: range, *, gave_up: bool) -> None:
        trials = (one for cell in cells for one in self.runner.store.trials(cell.id, positions))
        errors = [(one.position, one.error) for one in trials if one.error and one.reply is None]
        # While any prompt gets a reply, the others' failures are their own.
        unanswered = list(Counter(position for position, _ in errors).values()).count(len(cells))
        if not gave_up and 2 * unanswered <= len(positions):
            self._failing.clear()
        elif gave_up or sum(len(span) for _, span in self._failing) > _MAX_BAD_ITEMS:
            raise ModelError(
                "Tuning stopped, as most calls fail. Run it again to go on, or lower k if the "
                f"prompts are too long; the replies are kept. The first failure: {errors[0][1]}"
            )

    def _costs(self, cell: Cell, positions: range) -> list[int]:
        """In characters, as not every model reports its tokens."""
        trials = self.runner.store.trials(cell.id, positions, with_prompts=True)
        return [len(one.prompt or "") + len(one.reply or "") for one in trials]
