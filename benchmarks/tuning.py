"""Replays the recorded grids: how good is each strategy's choice, for how many calls?

    python benchmarks/tuning.py [--seeds 100] [--tasks trec subj]

Each seed deals a grid's items into a half to search and an unseen half. A strategy's loss is how
many points its choice scores, on the unseen half, below the best candidate of the searched half.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from evaluators.tuning.race import RoundScores, race, schedule

GRIDS = Path(__file__).with_name("grids")
SHARES = (1 / 128, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4)


class Grid(NamedTuple):
    right: np.ndarray
    costs: np.ndarray
    traits: list

    @classmethod
    def load(cls, path):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        right = np.array([list(map(float, row["right"])) for row in rows])
        return cls(
            right, np.array([row["characters"] for row in rows]), [r["traits"] for r in rows]
        )

    def part(self, candidates, items):
        traits = [self.traits[i] for i in candidates]
        return Grid(self.right[np.ix_(candidates, items)], self.costs[candidates], traits)


def ours(grid, budget, rng):
    def play(alive, positions):
        scores = grid.right[np.ix_(alive, positions)]
        return RoundScores(scores, np.broadcast_to(grid.costs[alive, None], scores.shape))

    return race(grid.traits, schedule(*grid.right.shape, budget), play)


def even_split(grid, budget, rng):
    return grid.right[:, : budget // len(grid.right)].sum(1).argmax()


def thompson(grid, budget, rng, batch=4):
    """Beta-Bernoulli, as in FormatSpread: a prior at the usual accuracy; the best mean wins."""
    count, items = grid.right.shape
    totals = np.pad(grid.right.cumsum(1), [(0, 0), (1, 0)])
    prior, asked = 5 * np.array([grid.right.mean(), 1 - grid.right.mean()]), np.zeros(count, int)

    def posterior():
        right = totals[np.arange(count), asked]
        return prior[0] + right, prior[1] + asked - right

    for _ in range(budget // batch):
        asked[np.where(asked + batch <= items, rng.beta(*posterior()), -1).argmax()] += batch
    right, wrong = posterior()
    return (right / (right + wrong)).argmax()


def halving(grid, budget, rng):
    """Karnin et al. 2013, except that a candidate keeps the scores of earlier rounds."""
    alive, seen = np.arange(len(grid.right)), 0
    for left in range((len(alive) - 1).bit_length(), 0, -1):
        more = min(max(budget // left // len(alive), 1), budget // len(alive))
        budget, seen = budget - more * len(alive), seen + more
        alive = alive[np.argsort(-grid.right[alive, :seen].sum(1), kind="stable")]
        alive = alive[: (len(alive) + 1) // 2]
    return alive[0]


def paired_racing(grid, budget, rng, step=3, z=stats.norm.ppf(0.9)):  # noqa: B008
    """Drops a candidate once a sign test puts it behind the leader."""
    alive, seen = np.arange(len(grid.right)), 0
    while len(alive) > 1 and budget >= step * len(alive) and seen < grid.right.shape[1]:
        budget, seen = budget - step * len(alive), seen + step
        scores = grid.right[alive, :seen]
        behind = scores[scores.sum(1).argmax()] - scores
        alive = alive[behind.sum(1) <= z * np.sqrt(np.abs(behind).sum(1))]
    return alive[grid.right[alive, :seen].sum(1).argmax()]


STRATEGIES = {
    "tune": ours,
    "successive halving": halving,
    "paired racing": paired_racing,
    "Thompson": thompson,
    "even split": even_split,
}


def losses(grid, seeds, strategies=STRATEGIES):
    """Points lost, as (seeds, strategies, shares of the grid's calls)."""
    found = np.zeros((seeds, len(strategies), len(SHARES)))
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        # The candidates are shuffled too, so that no strategy gains from how ties fall.
        order, items = map(rng.permutation, grid.right.shape)
        searched, unseen = (grid.part(order, half) for half in np.array_split(items, 2))
        scores = 100 * unseen.right.mean(1)
        full = scores[searched.right.sum(1).argmax()]
        for row, choose in enumerate(strategies.values()):
            budgets = (int(share * searched.right.size) for share in SHARES)
            found[seed, row] = [full - scores[choose(searched, one, rng)] for one in budgets]
    return found


def share_needed(curve, loss):
    """The smallest share of the calls at which a curve falls to this loss, interpolated."""
    falling = np.minimum.accumulate([*curve, 0])  # All of the calls lose nothing.
    return np.exp(np.interp(-loss, -falling, np.log([*SHARES, 1])))


def show(title, found):
    print(f"\n{title}\n\n| Strategy | " + " | ".join(f"{share:.1%}" for share in SHARES) + " |")
    print("|---|" + "---:|" * len(SHARES))
    for name, means, errors in zip(STRATEGIES, found.mean(0), stats.sem(found), strict=True):
        cells = (f"{mean:z.2f} ± {error:.2f}" for mean, error in zip(means, errors, strict=True))
        print(f"| {name} | {' | '.join(cells)} |")
    for loss in (3, 2, 1):
        shares = (share_needed(curve, loss) for curve in found.mean(0))
        needed = (f"{name} {share:.1%}" for name, share in zip(STRATEGIES, shares, strict=True))
        print(f"Calls to come within {loss} points: {', '.join(needed)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--tasks", nargs="+", default=[p.stem for p in sorted(GRIDS.iterdir())])
    options = parser.parse_args()
    every = []
    for name in options.tasks:
        grid = Grid.load(GRIDS / f"{name}.jsonl")
        every.append(losses(grid, options.seeds))
        low, high = 100 * np.quantile(grid.right.mean(1), [0, 1])
        count, items = grid.right.shape
        show(f"{name}: {count} candidates, {items} items, {low:.1f} to {high:.1f}%", every[-1])
    show("The mean of all tasks", np.mean(every, 0))


if __name__ == "__main__":
    main()
