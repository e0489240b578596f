"""A paired race, with a Gaussian process that shares evidence among similar candidates.

`race` knows only numbers. `Rounds` gets them from the runner.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from ensprompt_chains import ModelError
from evaluators.execution.cells import TURN, Cell
from evaluators.execution.dispatch import Executor
from evaluators.execution.runner import Advance, Runner
from evaluators.metrics.base import Array
from evaluators.results.scoring import with_worst_scores

# These were chosen on simulated grids and on benchmarks/grids/trec.jsonl.
_ROUNDS = 12
_FIRST_ROUND_CANDIDATES = 16
# The variance of the candidates' true means, as a share of that of one score.
_BETWEEN_CANDIDATES = 0.08
# How much of a candidate's quality, and of its noise on one item, follows from its traits.
_SHARED_QUALITY = 0.8
_SHARED_NOISE = 0.5

# What twice the cost must gain, in standard deviations of a score: up to half a point of accuracy.
_PRICE_OF_DOUBLING = 0.01
# A model may refuse an item or two whatever the prompt. More in a row is an outage.
_MAX_BAD_ITEMS = 2


class Round(NamedTuple):
    """How many candidates run, and the items that they all answer."""

    candidates: int
    positions: range


class Outcomes(NamedTuple):
    """A row for each candidate and a column for each item."""

    scores: Array
    costs: Array


def schedule(candidates: int, items: int, budget: int) -> list[Round]:
    """Rounds of equal cost, with ever fewer candidates on ever more items."""
    rounds, used = [], 0
    for number, width in enumerate(np.geomspace(_FIRST_ROUND_CANDIDATES, 2, _ROUNDS).round()):
        calls = budget // (_ROUNDS - number)
        # Where items are scarcer than calls, more candidates share each one.
        size = min(max(int(width), budget // max(items - used, 1)), candidates, calls)
        if size > 1 and (count := min(calls // size, items - used)):
            rounds.append(Round(size, range(used, used + count)))
            budget, used = budget - size * count, used + count
    return rounds


def calls_in(rounds: Sequence[Round]) -> int:
    return sum(one.candidates * len(one.positions) for one in rounds)


def race(
    traits: Sequence[Sequence[Hashable]],
    rounds: Sequence[Round],
    play: Callable[[list[int], range], Outcomes],
) -> int:
    """The winner's index. `play` scores the candidates that it is given on some items."""
    posterior = _Posterior(np.mean(list(map(_matches, zip(*traits, strict=True))), axis=0))
    rng, spread = np.random.default_rng(0), 1.0
    spent, asked = np.zeros((2, len(traits)))
    seen: list[Array] = []
    for number, (size, positions) in enumerate(rounds):
        # Thompson sampling, with shrinking variance: a loser can come back early on, and only
        # the leaders run at the end.
        deviation = spread * (1 - number / len(rounds))
        running: list[int] = []
        for sample in posterior.sample(size, deviation, rng):
            sample[running] = -np.inf
            running.append(int(sample.argmax()))
        scores, costs = play(running, positions)
        if not scores.size:
            continue
        posterior.observe(running, scores)
        seen.append(scores.ravel())
        spread = float(np.concatenate(seen).std()) or 1.0
        spent[running] += costs.sum(1)
        asked[running] += scores.shape[1]
    if not (tried := asked.nonzero()[0]).size:
        return 0
    price = _PRICE_OF_DOUBLING * spread * np.log2(1 + spent[tried] / asked[tried])
    return int(tried[(posterior.means()[tried] - price).argmax()])


class _Posterior:
    """A Gaussian process over the candidates' mean scores."""

    def __init__(self, kernel: Array) -> None:
        def blend(shared: float) -> Array:
            return shared * kernel + (1 - shared) * np.eye(len(kernel))

        self._noise = blend(_SHARED_NOISE)
        self._precision = np.linalg.inv(_BETWEEN_CANDIDATES * blend(_SHARED_QUALITY))
        self._evidence = np.zeros(len(kernel))

    def observe(self, candidates: list[int], scores: Array) -> None:
        block = np.ix_(candidates, candidates)
        weights = np.linalg.inv(self._noise[block])
        # Only differences on the same item count: its difficulty is removed, whatever its size.
        totals = weights.sum(0)
        weights -= np.outer(totals, totals) / totals.sum()
        self._precision[block] += scores.shape[1] * weights
        self._evidence[candidates] += weights @ scores.sum(1)

    def means(self) -> Array:
        return np.linalg.solve(self._precision, self._evidence).astype(float)

    def sample(self, count: int, deviation: float, rng: np.random.Generator) -> Array:
        """Draws of all the means, where one score has a standard deviation of `deviation`."""
        root = np.linalg.cholesky(self._precision)
        errors = np.linalg.solve(root.T, rng.normal(size=(len(root), count)))
        return self.means() + deviation * errors.T


def _matches(values: Sequence[Hashable]) -> Array:
    numbers = {value: number for number, value in enumerate(values)}
    codes = [numbers[value] for value in values]
    return np.equal.outer(codes, codes).astype(float)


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
