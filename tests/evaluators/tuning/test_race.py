import random
from functools import partial

import numpy as np
import pytest
from fake_models import ScriptedLLM
from hypothesis import given
from hypothesis import strategies as st

from ensprompt_chains import load_recipe
from evaluators import tune
from evaluators.tuning.race import RoundScores, race, schedule

TRAITS = [(a, b, c) for a in range(4) for b in range(3) for c in range(2)]


def calls_in(rounds):
    return sum(one.candidates * len(one.positions) for one in rounds)


def winner(scores, budget):
    def play(alive, positions):
        own = scores[np.ix_(alive, positions)].astype(float)
        return RoundScores(own, np.ones_like(own))

    return race(TRAITS, schedule(len(TRAITS), scores.shape[1], budget), play)


def coin_toss(run, prompt):
    return random.Random(f"{run} {prompt}").choice(["yes", "no"])


@given(st.integers(1, 300), st.integers(6, 3000), st.integers(24, 50_000))
def test_a_schedule_keeps_within_its_budget_and_items(candidates, items, budget):
    rounds = schedule(candidates, items, budget)
    asked = [position for one in rounds for position in one.positions]
    sizes = [one.candidates for one in rounds]

    assert calls_in(rounds) <= budget
    assert asked == list(range(len(asked)))
    assert len(asked) <= items
    assert bool(rounds) == (candidates > 1)
    assert all(2 <= size <= candidates for size in sizes)


def test_an_ample_budget_runs_the_whole_grid():
    assert calls_in(schedule(24, 50, 5000)) == 24 * 50


def test_a_candidate_that_is_unlike_its_neighbours_can_win():
    rng = np.random.default_rng(0)
    chances = np.full((24, 1), 0.5)
    chances[13] = 0.85

    wins = [winner(rng.random((24, 400)) < chances, 2000) == 13 for _ in range(50)]
    assert np.mean(wins) > 0.9


def test_each_group_gets_an_equal_share_of_the_early_calls_however_it_starts():
    groups, calls = [a == 0 for a, _, _ in TRAITS], []

    def play(running, positions):
        calls.extend(groups[i] for i in running for _ in positions)
        scores = np.array([[float(not groups[i])] * len(positions) for i in running])
        return RoundScores(scores, np.ones_like(scores))

    race(TRAITS, schedule(len(TRAITS), 100, 48), play, groups=groups)
    assert sum(calls[:24]) == 12


@pytest.mark.slow
def test_among_equals_the_reported_gain_is_zero_though_the_search_is_flattered(tmp_path):
    rows = [{"text": f"item{n}", "answer": ("yes", "no")[n % 2]} for n in range(70)]
    options = {"examples": rows[60:], "selectors": ["random"], "seeds": range(4), "k": 4}
    gains, lucks = [], []
    for run in range(16):
        model = ScriptedLLM(respond=partial(coin_toss, run))
        tuning = tune(rows[:60], model, budget=400, out=tmp_path / str(run), **options)
        gains.append(tuning.gain)

        prompt = load_recipe(tuning.folder / tuning.challenger.recipe)
        searched = model.seen[: -2 * tuning.gain.n]
        right = [
            coin_toss(run, text) == row["answer"]
            for row in rows[:60]
            if (text := prompt.format(text=row["text"])) in searched
        ]
        lucks.append(np.mean(right) - 0.5)

    # A mean of 16 gains has a standard error of 0.03. The search's scores would add the luck.
    assert np.mean(lucks) > 0.08
    assert abs(np.mean([gain.difference for gain in gains])) < 0.08
    assert sum(gain.low <= 0 <= gain.high for gain in gains) >= 14
