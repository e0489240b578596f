"""How often the verdicts, the advice and the CI check are right, where the truth is known.

    python benchmarks/advice.py [--runs 2000] [--seed 2] [PART ...]

Each run draws new items for a default table of four variants. They are set beside the rules of
release 0.1.0: Holm's correction, and "keep the baseline unless another is shown to be better".
"""

import argparse
import json
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from scipy import special, stats

from evaluators.results.advice import advise, cheapest_within
from evaluators.results.family import compare_family
from evaluators.results.regression import regression_test
from evaluators.results.statistics import ALPHA, mean
from evaluators.terminal import columns

NAMES = ["vanilla/random", "err/random", "vanilla/bm25", "err/bm25"]
PAIRS = [(NAMES[a], NAMES[b]) for a, b in [(0, 1), (0, 2), (2, 3), (0, 3)]]
ACCURACY = 0.7
MARGIN = 0.02
CORRELATION = 0.7
GRIDS = Path(__file__).with_name("grids")


def abilities(rng, n, accuracies, seeds=1):
    """Variants x items x seeds, positive where right. Two variants disagree on 22% of items."""
    shared = np.sqrt(CORRELATION) * rng.normal(size=(n, 1))
    own = np.sqrt(1 - CORRELATION) * rng.normal(size=(len(accuracies), n, seeds))
    return special.ndtri(accuracies)[:, None, None] + shared + own


def right_or_wrong(rng, n, accuracies, **options):
    scores = (abilities(rng, n, accuracies, **options) > 0).mean(-1, keepdims=True)
    return dict(zip(NAMES, scores, strict=False))


def precision(totals, count):
    return totals[..., 0] / totals[..., 1]


def equal_variants(rng, n, kind):
    """The statistics of four equal variants, and the options that go with them."""
    equal = [ACCURACY] * len(NAMES)
    if kind in ("right or wrong", "three seeds"):
        return right_or_wrong(rng, n, equal, seeds=3 if kind == "three seeds" else 1), {}
    if kind == "repeats":
        clusters = rng.integers(n // 2, size=n)
        scores = right_or_wrong(rng, n // 2, equal)
        return {name: rows[clusters] for name, rows in scores.items()}, {"clusters": clusters}
    if kind == "skewed":
        return dict(zip(NAMES, np.exp(abilities(rng, n, equal)), strict=True)), {"aggregate": mean}
    lengths = 1 + rng.poisson(rng.gamma(2, 10, (n, 1)), (len(NAMES), n, 1))
    matches = rng.binomial(lengths, special.ndtr(abilities(rng, n, equal)))
    rows = np.concatenate([matches, lengths], axis=-1)
    return dict(zip(NAMES, rows, strict=True)), {"aggregate": precision}


def by_max_t(statistics, **options):
    """Each pair's verdict as +1, 0 or -1, and whether any interval says otherwise."""
    tests = compare_family(statistics, PAIRS, **options)
    signs = np.array([np.sign(one.difference) * (one.p_value <= ALPHA) for one in tests])
    return signs, any(signs != [(one.low > 0) - (one.high < 0) for one in tests])


def mcnemar_p(changes):
    gains, changed = int((changes > 0).sum()), np.count_nonzero(changes)
    return stats.binomtest(gains, changed).pvalue if changed else 1.0


def by_holm(statistics):
    """Each pair's verdict, for right-or-wrong scores."""
    changes = [np.subtract(statistics[b], statistics[a], dtype=float) for a, b in PAIRS]
    p_values = np.array(list(map(mcnemar_p, changes)))
    order = np.argsort(p_values)
    p_values[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.sign([one.sum() for one in changes]) * (p_values <= ALPHA)


def baseline_unless_shown(statistics):
    signs = by_holm(statistics)
    shown = [b for (a, b), sign in zip(PAIRS, signs, strict=True) if a == NAMES[0] and sign > 0]
    return max(shown, key=lambda name: statistics[name].mean(), default=NAMES[0])


def false_alarms(rng, runs, n, kind):
    outcomes = []
    for _ in range(runs):
        statistics, options = equal_variants(rng, n, kind)
        signs, contradicts = by_max_t(statistics, **options)
        outcomes.append([signs.any(), contradicts])
    return averages(outcomes, "called different", "contradictions")


def power(rng, runs, n, better):
    """The share of true differences that are found, when the last variants gain ten points."""
    accuracies = ACCURACY + 0.1 * (np.arange(len(NAMES)) >= len(NAMES) - better)
    truth = np.array([accuracies[NAMES.index(b)] - accuracies[NAMES.index(a)] for a, b in PAIRS])
    outcomes = []
    for _ in range(runs):
        statistics = right_or_wrong(rng, n, accuracies)
        (new, contradicts), old = by_max_t(statistics), by_holm(statistics)
        found = [np.mean(signs[truth > 0] > 0) for signs in (new, old)]
        outcomes.append([*found, contradicts])
    return averages(outcomes, "max-T", "Holm", "contradictions")


def true_accuracies(rng, spread, *tables):
    return rng.normal(ACCURACY, spread, (*tables, len(NAMES))).clip(0.01, 0.99)


@cache
def possible_truths(spread):
    """Draws of the true accuracies, and under each the log-probability of an item's outcomes."""
    accuracies = true_accuracies(np.random.default_rng(1), spread, 10_000)
    shared, weights = special.roots_hermitenorm(24)
    ability = special.ndtri(accuracies)[..., None] + np.sqrt(CORRELATION) * shared
    right = special.ndtr(ability / np.sqrt(1 - CORRELATION))
    patterns = np.array(list(product([False, True], repeat=len(NAMES))))
    chances = [np.where(one[:, None], right, 1 - right).prod(1) @ weights for one in patterns]
    return accuracies, np.log(chances)


def oracle(statistics, spread):
    """The Bayes rule that knows how the tables are drawn. No rule loses less on average."""
    accuracies, log_chances = possible_truths(spread)
    patterns = np.hstack(list(statistics.values())) @ 2 ** np.arange(len(NAMES))[::-1]
    counts = np.bincount(patterns.astype(int), minlength=len(log_chances))
    return NAMES[(special.softmax(counts @ log_chances) @ accuracies).argmax()]


def points_lost(rng, runs, n, spread):
    """The variants' true accuracies differ, with a standard deviation of `spread`."""
    outcomes = []
    for _ in range(runs):
        accuracies = true_accuracies(rng, spread)
        losses = dict(zip(NAMES, accuracies.max() - accuracies, strict=True))
        statistics = right_or_wrong(rng, n, accuracies)
        others = baseline_unless_shown(statistics), oracle(statistics, spread)
        outcomes.append([*map(losses.get, others), *judged_advice(statistics, losses)])
    found = averages(outcomes, "0.1.0", "oracle", *JUDGED)
    return found | {f"{one} / 0.1.0": found[one] / found["0.1.0"] for one in ("advice", "oracle")}


def on_real_replies(rng, runs, n, task):
    """Four of a recorded grid's prompts, on items drawn from all those that give the truth."""
    lines = (GRIDS / f"{task}.jsonl").read_text().splitlines()
    grid = np.array([list(map(float, json.loads(line)["right"])) for line in lines])
    outcomes = []
    for _ in range(runs):
        right = rng.choice(grid, len(NAMES), replace=False)
        losses = dict(zip(NAMES, right.mean(1).max() - right.mean(1), strict=True))
        statistics = dict(zip(NAMES, rng.choice(right, n, axis=1), strict=True))
        outcomes.append(judged_advice(statistics, losses))
    return averages(outcomes, *JUDGED)


JUDGED = "advice", "expected loss", "said best", "was best", "settled", "settled wrongly"


def judged_advice(statistics, losses):
    advice = advise(statistics, costs={})
    loss, settled = losses[advice.variant], advice.is_settled
    said = advice.expected_loss, advice.probability_best
    return [loss, *said, loss == 0, settled, settled and loss > 0]


def wrongly_cheapest(rng, runs, n, margin):
    """Three cheap variants are just the margin below the dear one."""
    costs = dict(zip(NAMES, [2, 1, 1, 1], strict=True))
    accuracies = [ACCURACY, *[ACCURACY - margin] * 3]
    chosen = [
        cheapest_within(right_or_wrong(rng, n, accuracies), costs, margin) for _ in range(runs)
    ]
    return averages([[one in NAMES[1:]] for one in chosen], "a cheap one is named")


def gate(rng, runs, n, change):
    """A chain that loses twice the margin: a new prompt, or a bug that only breaks items."""
    outcomes = []
    for _ in range(runs):
        before, after = right_or_wrong(rng, n, [ACCURACY, ACCURACY - 2 * MARGIN]).values()
        if change == "bug":
            after = before * (rng.random((n, 1)) >= 2 * MARGIN / ACCURACY)
        verdict, unchanged = (
            regression_test(before, one, MARGIN).verdict for one in (after, before)
        )
        outcomes.append(
            [verdict == one for one in ("pass", "unclear", "worse")] + [unchanged == "pass"]
        )
    return averages(outcomes, "passes", "unclear", "fails", "unchanged passes")


def averages(outcomes, *names):
    return dict(zip(names, np.mean(outcomes, axis=0).tolist(), strict=True))


KINDS = ["right or wrong", "three seeds", "repeats", "skewed", "corpus"]
TASKS = ["trec", "subj", "pros-cons"]
PARTS = {
    "alarms": (false_alarms, "scores", [(n, kind) for kind in KINDS for n in (20, 200)]),
    "power": (power, "better variants", [(n, better) for better in (1, 3) for n in (50, 200)]),
    "advice": (points_lost, "spread", [(n, sd) for sd in (0.02, 0.05, 0.1) for n in (50, 200)]),
    "real": (on_real_replies, "task", [(n, one) for one in TASKS for n in (50, 200)]),
    "cheapest": (wrongly_cheapest, "margin", [(200, 0.05), (1000, MARGIN)]),
    "gate": (gate, "change", [(n, one) for one in ("prompt", "bug") for n in (50, 100, 200, 1000)]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    for part in arguments.parts:
        simulate, setting, cases = PARTS[part]
        rows = []
        for number, case in enumerate(cases):
            rng = np.random.default_rng([arguments.seed, number])
            found = simulate(rng, arguments.runs, *case)
            rows.append([*case, *(f"{100 * one:.2f}" for one in found.values())])
        table = columns([["items", setting, *found], *rows], ">" * len(rows[0]))
        print(f"{part} (%, {arguments.runs} runs a row)\n{table}\n", flush=True)
