"""Puts candidates to a model, through a study's runner and store."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np

from ensprompt_chains import ModelError
from evaluators.metrics.base import Array, Metric
from evaluators.study.cells import TURN, Cell
from evaluators.study.engine import Engine
from evaluators.study.entering import CellMaker
from evaluators.study.runner import PATIENCE, Runner
from evaluators.study.scoring import score_cell
from evaluators.study.store import Store
from evaluators.tasks.task import Item, Task, Variant
from evaluators.tuning.race import Outcomes

# A model may refuse an item or two whatever the prompt. More in a row is an outage.
_MAX_BAD_ITEMS = 2


@dataclass
class Trials:
    """A round's outcome never changes once it is stored, so a resumed race takes the same path."""

    #: One task, with and without CoT.
    tasks: Sequence[Task]
    store: Store
    engine: Engine
    metric: Metric
    metric_name: str
    advance: Callable[[int], object]
    #: The latest rounds, for as long as most of their items get no reply.
    _failing: list[tuple[Sequence[Cell], range]] = field(default_factory=list)

    def enter(
        self,
        variants: Sequence[Variant],
        items: list[Item],
        *,
        folder: Path | None = None,
        failing_is_wrong: bool = True,
    ) -> list[Cell]:
        """Each variant on these items. With a `folder`, their recipes are saved there."""
        makers = {
            task.recipe.cot: CellMaker(task.with_items(items), self.store, folder)
            for task in self.tasks
            if any(one.cot == task.recipe.cot for one in variants)
        }

        def cell(variant: Variant) -> Cell:
            maker = makers[variant.cot]
            recipe = maker.task.recipe_for(variant)
            return maker.cell(
                variant,
                recipe,
                maker.task.build(recipe),
                self.engine,
                metric=self.metric_name,
                failing_is_wrong=failing_is_wrong,
            )

        return list(map(cell, variants))

    def ask(self, cells: Sequence[Cell], positions: range) -> None:
        """Get every cell's replies to these items, or raise if the model is down."""
        turns = (positions[start : start + TURN] for start in range(0, len(positions), TURN))
        runner = Runner(
            self.store,
            self.engine,
            ((cell, turn) for turn, cell in product(turns, cells)),
            advance=self.advance,
            retry=False,
            patience=PATIENCE + _MAX_BAD_ITEMS * len(cells),
        )
        self._failing.append((cells, positions))
        try:
            if runner.has_work():
                self.engine.check()
                runner.run()
            self._refuse_outage(cells, positions, gave_up=runner.gave_up)
        except BaseException:
            # Those calls say nothing of their prompts, so the next run makes them again.
            for own, span in self._failing:
                for cell in own:
                    self.store.forget_failures(cell.id, span)
            raise

    def play(self, cells: Sequence[Cell], positions: range) -> Outcomes:
        self.ask(cells, positions)
        return Outcomes(
            scores=np.array([self._scores(cell, positions) for cell in cells]),
            costs=np.array([self._costs(cell, positions) for cell in cells]),
        )

    def _refuse_outage(self, cells: Sequence[Cell], positions: range, *, gave_up: bool) -> None:
        trials = (one for cell in cells for one in self.store.trials(cell.id, positions))
        errors = [(one.position, one.error) for one in trials if one.error is not None]
        # While any prompt gets a reply, the others' failures are their own.
        unanswered = list(Counter(position for position, _ in errors).values()).count(len(cells))
        if not gave_up and 2 * unanswered <= len(positions):
            self._failing.clear()
        elif gave_up or sum(len(span) for _, span in self._failing) > _MAX_BAD_ITEMS:
            raise ModelError(
                "Tuning stopped, as most calls fail. Run it again to go on, or lower k if the "
                f"prompts are too long; the replies are kept. The first failure: {errors[0][1]}"
            )

    def _scores(self, cell: Cell, positions: range) -> Array:
        stored, items, name = self.store.cell(cell.id), cell.task.items, self.metric.signature
        # A user's function may have changed under its name.
        reuse = isinstance(cell.task.metric, str)
        scored = score_cell(
            self.store, stored, items, self.metric, name, reuse=reuse, positions=positions
        )
        return self.metric.aggregate(scored.statistics[positions], 1)

    def _costs(self, cell: Cell, positions: range) -> list[int]:
        """In characters, as not every model reports its tokens."""
        trials = self.store.trials(cell.id, positions, with_prompts=True)
        return [len(one.prompt or "") + len(one.reply or "") for one in trials]
