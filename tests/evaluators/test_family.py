import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from ensprompt_chains import InputError
from evaluators import BLEU, Prediction
from evaluators.results.family import TaskScores, compare_family, mean_gains
from evaluators.results.statistics import detectable_difference


def family(baseline, *others, **options):
    statistics = dict(enumerate([baseline, *others]))
    return compare_family(statistics, [(0, i + 1) for i in range(len(others))], **options)


def table(losses, gains, same):
    return [1] * losses + [0] * (gains + same), [0] * losses + [1] * gains + [0] * same


@st.composite
def scores(draw):
    values = draw(st.sampled_from([(0, 1), (0, 1 / 3, 2 / 3, 1), (-2.5, 0.1, 0.2, 40, 1e4)]))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, variants = draw(st.integers(1, 80)), draw(st.integers(2, 5))
    rows = np.array(
        [rng.choice(values, n, p=rng.dirichlet([1] * len(values))) for _ in range(variants)]
    )
    rows = np.where(rng.random(rows.shape) < draw(st.sampled_from([0, 0.8, 1])), rows[0], rows)
    return rows, draw(st.sampled_from([None, rng.integers(n, size=n), rng.geometric(0.3, n)]))


@given(scores())
def test_intervals_and_detectable_differences_agree_with_the_p_values(drawn):
    rows, clusters = drawn
    for row, one in zip(rows[1:], family(*rows, clusters=clusters), strict=True):
        assert one.difference == row.sum() / len(row) - rows[0].sum() / len(row)
        assert one.low - 1e-9 <= one.difference <= one.high + 1e-9
        assert (one.p_value <= 0.05) == (one.low > 0 or one.high < 0)
        assert one.uncorrected_p_value <= one.p_value <= 1
        if one.p_value <= 0.05:
            assert one.detectable <= abs(one.difference) + 1e-9
        if (row == rows[0]).all():
            assert one.p_value == 1


@given(st.integers(0, 30), st.integers(0, 30), st.integers(10, 50))
def test_one_pair_gets_mcnemars_exact_test(losses, gains, same):
    (one,) = family(*table(losses, gains, same))

    exact = stats.binomtest(gains, gains + losses).pvalue if gains + losses else 1
    assert one.p_value == pytest.approx(exact)
    assert (one.p_value <= 0.05) == (abs(one.difference) >= one.detectable - 1e-12)


def test_no_disagreement_leaves_wilsons_doubt_about_unseen_ones():
    (one,) = family([1] * 50, [1] * 50)
    unseen = stats.binomtest(0, 50).proportion_ci(method="wilson").high

    assert (one.low, one.high) == pytest.approx((-unseen, unseen))


def test_the_lower_bound_is_where_the_score_test_rejects():
    (one,) = family(*table(3, 2, 95))

    def misfit(gain_rate):
        rates = [gain_rate - one.low, gain_rate, 1 - 2 * gain_rate + one.low]
        return -stats.multinomial.logpmf([3, 2, 95], 100, rates)

    gain_rate = optimize.minimize_scalar(misfit, bounds=(0, 0.4)).x
    variance = (2 * gain_rate - one.low - one.low**2) / 100
    assert (one.difference - one.low) / variance**0.5 == pytest.approx(1.96, abs=0.03)


@pytest.mark.parametrize("n", [12, 2000])
def test_graded_scores_agree_with_the_paired_t_test(n):
    before, noise = np.random.default_rng(0).normal(size=(2, n))
    after = before + noise - noise.mean() + 1.7 / np.sqrt(n)
    (one,), expected = family(before, after), stats.ttest_rel(after, before)

    assert one.p_value == pytest.approx(expected.pvalue, abs=0.015)
    assert one.high - one.low == pytest.approx(np.ptp(expected.confidence_interval()), rel=0.15)


def test_copies_of_a_variant_cost_no_power_and_unrelated_ones_do():
    baseline, candidate = table(5, 17, 100)
    unrelated = np.random.default_rng(0).integers(2, size=(9, 122))
    alone = family(baseline, candidate)[0].p_value

    assert family(baseline, *[candidate] * 10)[0].p_value == pytest.approx(alone, abs=0.005)
    assert family(baseline, candidate, *unrelated)[0].p_value > 4 * alone


def test_repeats_are_one_piece_of_evidence():
    (one,) = family([0] * 50, [1] * 50, clusters=list(range(5)) * 10)

    assert (one.difference, one.p_value) == pytest.approx((1, 2 / 2**5), abs=0.01)


def test_a_corpus_metric_agrees_with_recomputing_it_for_every_swap():
    rng, metric = np.random.default_rng(0), BLEU()
    sentences = [rng.choice(list("abcdefghij"), size) for size in rng.integers(4, 30, 60)]

    def system(noise):
        outputs = [np.where(rng.random(len(one)) < noise, "x", one) for one in sentences]
        pairs = zip(outputs, sentences, strict=True)
        return metric.statistics([Prediction("", " ".join(a), " ".join(b)) for a, b in pairs])

    before, after = system(0.3), system(0.26)
    one, same = family(before, after, before, aggregate=metric.aggregate)
    rows, items = np.vstack([before, after]), np.arange(120).reshape(2, 60)

    def gain(old, new):
        return metric.aggregate(rows[new].sum(0), 60) - metric.aggregate(rows[old].sum(0), 60)

    options = {"n_resamples": 2000, "random_state": 0}
    swapped = stats.permutation_test(items, gain, permutation_type="samples", **options)
    resampled = stats.bootstrap(items, gain, paired=True, method="percentile", **options)

    assert (one.difference, same.p_value) == (pytest.approx(swapped.statistic), 1)
    assert one.p_value == pytest.approx(swapped.pvalue, abs=0.03)
    assert (one.low, one.high) == pytest.approx(resampled.confidence_interval, abs=1)


def test_detectable_difference_before_any_call():
    assert detectable_difference(5) is None
    assert detectable_difference(6) == 1
    # Of 20 changed answers, 15 to 5 is the first significant split.
    assert detectable_difference(100) == 0.1
    assert detectable_difference(100, comparisons=10) == 0.14


def mean_gain(tasks):
    return mean_gains(tasks, [(0, 1)])[0]


def test_the_mean_gain_weighs_tasks_alike():
    small = TaskScores(table(0, 5, 5), ids=[("small", i) for i in range(10)])
    large = TaskScores(table(0, 20, 180), ids=range(200))
    gain = mean_gain([small, large])

    assert (gain.difference, gain.n) == (pytest.approx(0.3), 210)
    assert 0 < gain.low < 0.3 < gain.high


def test_items_that_tasks_share_count_once():
    def gain(ids):
        return mean_gain([TaskScores(table(4, 9, 40), ids=ids(task)) for task in range(6)])

    shared = gain(lambda task: range(53))
    apart = gain(lambda task: [(task, i) for i in range(53)])

    assert shared.p_value == pytest.approx(stats.binomtest(9, 13).pvalue, abs=0.02)
    assert shared.low < 0 < apart.low


def test_scores_that_do_not_pair_up_are_refused():
    with pytest.raises(InputError, match="every item"):
        family([1, 0], [1])
    with pytest.raises(InputError, match="one id"):
        mean_gain([TaskScores([[1, 0], [1, 1]], ids=[7])])
