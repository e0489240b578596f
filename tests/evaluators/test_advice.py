import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, stats

from ensprompt_chains import InputError
from evaluators import paired_comparison
from evaluators.results.advice import advise, cheapest_within
from evaluators.results.costs import costs


def pair(losses, gains, same, times=1):
    old, new = [1] * losses + [0] * (gains + same), [0] * losses + [1] * gains + [0] * same
    return {"old": np.tile(old, times), "new": np.tile(new, times)}


def test_the_leader_is_advised_without_proof():
    advice = advise(pair(20, 30, 150), {})

    assert (advice.variant, advice.is_settled, advice.likely_gain) == ("new", False, None)
    assert 0 < advice.expected_loss < 0.005


def test_the_probability_is_that_of_the_hierarchical_model():
    scores, gain, variance = pair(20, 30, 150), 10 / 200, 52 / 200**2
    prior = stats.halfcauchy(scale=0.45 * (200 * variance / 2) ** 0.5)

    def weighted(spread):
        total = 2 * spread**2 + variance
        is_better = stats.norm.cdf(gain * (2 * spread**2 / total / variance) ** 0.5)
        return prior.pdf(spread) * stats.norm.pdf(gain, scale=total**0.5) * np.array([is_better, 1])

    better, either = integrate.quad_vec(weighted, 0, 10)[0]

    assert advise(scores, {}).probability_best == pytest.approx(better / either, abs=0.01)


@pytest.mark.parametrize(("scale", "shift"), [(100, 0), (1e-3, 50)])
def test_the_probability_does_not_depend_on_the_metrics_units(scale, shift):
    scores = dict(enumerate(np.random.default_rng(0).normal(size=(3, 60))))
    rescaled = {name: one * scale + shift for name, one in scores.items()}

    assert advise(rescaled, {}).probability_best == pytest.approx(
        advise(scores, {}).probability_best, abs=0.002
    )


@pytest.mark.parametrize("score", [0, 1, 5])
def test_variants_that_never_differ_are_equally_likely_to_be_best(score):
    advice = advise({name: np.full(40, score) for name in "abcd"}, {})

    assert (advice.probability_best, advice.more_items) == (pytest.approx(0.25, abs=0.02), None)


def test_the_items_asked_for_would_settle_it():
    more = advise(pair(10, 13, 77), {}).more_items
    times = 1 + more // 100

    assert not advise(pair(10, 13, 77, times - 2), {}).is_settled
    settled = advise(pair(10, 13, 77, times + 1), {})
    assert (settled.is_settled, settled.more_items) == (True, None)


def test_among_equals_the_cheaper_is_advised_and_no_items_would_settle_it():
    advice = advise(pair(3, 3, 50), {"old": 2, "new": 1})

    assert (advice.variant, advice.is_settled, advice.more_items) == ("new", False, None)
    assert advise(pair(3, 3, 50), {}).variant == "old"


@pytest.mark.parametrize("alike", [4, 12])
def test_prompts_that_agree_do_not_argue_away_a_clear_lead(alike):
    prompts = {f"prompt {i}": np.arange(500) >= 25 for i in range(alike)}

    assert advise(prompts | {"classifier": np.ones(500)}, {}).is_settled


def test_the_runner_up_is_the_variant_that_ties():
    advice = advise({"prompt": np.arange(120) >= 12, "a": np.ones(120), "b": np.ones(120)}, {})

    assert (advice.variant, advice.runner_up) == ("a", "b")
    assert advice.probability_best == pytest.approx(0.5, abs=0.02)


def test_one_changed_item_is_no_certainty():
    assert advise(pair(0, 1, 99), {}).probability_best < 0.8


def test_an_incumbent_stays_until_another_is_shown_better():
    advice = advise(pair(5, 10, 85), {}, incumbent="old")

    assert (advice.variant, advice.likely_gain.variant) == ("old", "new")
    assert advice.likely_gain.gain == pytest.approx(0.05)
    assert advice.likely_gain.probability == pytest.approx(1 - advice.probability_best)
    times = 2 + advice.more_items // 100
    assert paired_comparison(*pair(5, 10, 85, times).values()).p_value <= 0.05
    assert advise(pair(5, 10, 85), {}, incumbent="old", shown_better=["new"]).variant == "new"
    assert advise(pair(3, 3, 50), {"old": 2, "new": 1}, incumbent="old").variant == "old"


def test_a_lone_variant_is_settled():
    assert advise({"only": np.array([1, 0])}, {}, incumbent="only").is_settled


@pytest.mark.parametrize(
    ("times", "differ"), [((0.004, 0.006), False), ((0.47, 0.52), False), ((0.3, 0.9), True)]
)
def test_only_a_clear_difference_in_time_is_one_in_cost(times, differ):
    results = [SimpleNamespace(name=str(one), seconds_per_call=one) for one in times]
    faster, slower = costs(results, "seconds_per_call").values()

    assert (faster < slower) == differ


def test_the_cheapest_must_be_shown_to_be_within_the_margin():
    costs = {"old": 1, "new": 5}

    assert cheapest_within(pair(10, 12, 978), costs, 0.02) == "old"
    assert cheapest_within(pair(10, 25, 965), costs, 0.02) == "new"
    assert cheapest_within(pair(0, 0, 30), costs, 0.02) is None
    with pytest.raises(InputError, match="margin"):
        cheapest_within(pair(0, 0, 30), costs, -0.02)


class TestSimulations:
    """The benchmark's, with fewer runs and other seeds."""

    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/advice.py"))

    def simulate(self, name, runs, *case):
        return self.benchmark[name](np.random.default_rng(0), runs, *case)

    @pytest.mark.parametrize("kind", benchmark["KINDS"])
    def test_equal_variants_are_rarely_called_different(self, kind):
        found = self.simulate("false_alarms", 150, 30, kind)

        # An exact test errs 5% of the time, so allow the simulation its own noise.
        assert found["called different"] <= stats.binom.ppf(0.99, 150, 0.05) / 150
        assert found["contradictions"] == 0

    def test_power_is_higher_than_holms(self):
        found = self.simulate("power", 150, 100, 1)

        assert found["max-T"] > found["Holm"]

    @pytest.mark.parametrize("n", [50, 200])
    def test_the_advice_loses_a_third_of_what_keeping_the_baseline_does(self, n):
        assert self.simulate("points_lost", 200, n, 0.1)["advice / 0.1.0"] <= 1 / 3

    def test_the_chance_of_being_best_is_shrunk_among_near_equals(self):
        found = self.simulate("points_lost", 300, 50, 0.02)

        # The leader is best in about 41% of these tables. A flat prior would say 58%.
        assert 0.4 < found["said best"] < 0.5
        assert found["advice"] <= 1.1 * found["oracle"]

    @pytest.mark.parametrize("change", ["prompt", "bug"])
    def test_the_gate_stops_a_drop_of_twice_the_margin(self, change):
        found = self.simulate("gate", 100, 150, change)

        assert found["passes"] <= 0.05
        assert found["unchanged passes"] == 1
