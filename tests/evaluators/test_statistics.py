import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.runnables import RunnableLambda
from scipy import stats

from ensprompt_chains import InputError
from evaluators import (
    BLEU,
    ChrF,
    Prediction,
    compare_chains,
    evaluate,
    paired_comparison,
    write_report,
)
from evaluators.results.statistics import estimate


def table(both, losses, gains, neither):
    baseline = [1] * (both + losses) + [0] * (gains + neither)
    return baseline, [1] * both + [0] * losses + [1] * gains + [0] * neither


def test_mcnemar_is_the_binomial_tail_of_the_changed_items():
    result = paired_comparison(*table(1, 1, 7, 12))

    assert result.p_value == pytest.approx(2 * (1 + 8) / 2**8)
    assert result.difference == pytest.approx(6 / 21)
    assert result.low < result.difference < result.high


@pytest.mark.parametrize("name", ["macro_f1", "micro_f1", "chrf", "bleu"])
@pytest.mark.parametrize("is_right", [True, False])
def test_a_corpus_score_at_the_end_of_its_range_has_wilsons_interval(name, is_right):
    texts = ["a b c d e", "f g h i j"]
    rows = [{"id": i, "text": texts[i % 2]} for i in range(50)]
    chain = RunnableLambda(lambda row: texts[(int(row["id"]) + (not is_right)) % 2])
    found = evaluate(chain, rows, inputs="id", target="text", kind="label", metric=name)

    wilson = stats.binomtest(50 * is_right, 50).proportion_ci(method="wilson")
    top = 1 if "f1" in name else 100
    assert [found.low / top, found.high / top] == pytest.approx(list(wilson))


@pytest.mark.parametrize("score", [5, -0.1, 4.3])
def test_scores_that_are_all_alike_and_have_no_range_get_no_interval(score, tmp_path):
    rows = [{"id": i, "text": "a"} for i in range(12)]
    chains = {name: RunnableLambda(lambda row: "a") for name in ("old", "new")}
    options = {"inputs": "id", "target": "text", "metric": lambda output, target: score}

    found = evaluate(chains["old"], rows, **options)
    findings = compare_chains(rows, chains, out=tmp_path, **options)

    assert (found.score, found.low, found.high) == (pytest.approx(score), None, None)
    for shown in (str(findings), write_report(findings).read_text()):
        assert f"{score:.2f} [no interval]" in shown
        assert "+0.00 [no interval]" in shown
    json.dumps(findings.to_dict(), allow_nan=False)


def test_wilson_interval_matches_newcombes_example():
    # Newcombe (1998), 81 of 263.
    assert estimate([1] * 81 + [0] * 182)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)


@given(st.lists(st.sampled_from([0, 1, 0.25, 37.5]), min_size=1, max_size=30))
def test_identical_scores_give_p_of_one(scores):
    result = paired_comparison(scores, scores)

    assert (result.p_value, result.difference) == (1, 0)
    assert result.low <= 0 <= result.high


@given(st.integers(0, 40), st.integers(0, 40), st.integers(7, 41))
def test_the_p_value_the_interval_and_the_detectable_difference_agree(losses, gains, same):
    result = paired_comparison(*table(same, losses, gains, 0))

    is_significant = result.p_value <= 0.05
    assert is_significant == (abs(result.difference) >= result.detectable - 1e-12)
    assert is_significant == (not result.low <= 0 <= result.high)


def test_too_few_items_can_show_nothing():
    assert paired_comparison([0] * 5, [1] * 5).detectable is None
    assert paired_comparison([0] * 6, [1] * 6).detectable == 1
    assert paired_comparison([0.1, 0.2, 0.3], [0.5, 0.7, 0.9]).detectable is None


def test_the_permutation_test_agrees_with_scipys_exact_one():
    rng = np.random.default_rng(0)
    before = rng.normal(size=12)
    after = before + rng.normal(0.5, 1, size=12)
    exact = stats.permutation_test((after - before,), np.mean, permutation_type="samples")

    assert paired_comparison(before, after).p_value == pytest.approx(exact.pvalue, abs=0.015)


@pytest.mark.parametrize("metric", [BLEU(), ChrF()])
def test_corpus_metrics_recompute_the_corpus_score(metric):
    import sacrebleu

    references = [
        "the cat sat on the mat all day long",
        "a dog barked",
        "it is raining hard today",
    ] * 4
    before = ["the cat sat on the mat all night long", "dog", "it rains"] * 4
    after = ["a cat sat on a mat all day long", "a dog barked", "it is raining today"] * 4
    corpus = sacrebleu.corpus_bleu if metric.name == "bleu" else sacrebleu.corpus_chrf
    one, other = (
        metric.statistics([Prediction("", *pair) for pair in zip(system, references, strict=True)])
        for system in (before, after)
    )

    gain = corpus(after, [references]).score - corpus(before, [references]).score
    assert paired_comparison(one, other, aggregate=metric.aggregate).difference == pytest.approx(
        gain
    )
    assert paired_comparison(one, one, aggregate=metric.aggregate).p_value == 1


@pytest.mark.parametrize("n", [30, 250])
def test_equal_variants_are_rarely_called_different(n):
    rng = np.random.default_rng(n)
    alarms = covered = 0
    for _ in range(300):
        baseline, *others = rng.random((4, n)) < rng.beta(1, 1, n)
        results = [paired_comparison(baseline, other) for other in others]
        alarms += min(one.p_value for one in results) <= 0.05 / len(results)
        covered += results[0].low <= 0 <= results[0].high

    assert alarms / 300 <= 0.05
    assert covered / 300 >= 0.93


def test_equal_variants_with_graded_scores_are_rarely_called_different():
    rng = np.random.default_rng(0)
    results = [paired_comparison(*rng.exponential(size=(2, 15))) for _ in range(200)]

    # An exact test errs 5% of the time, so allow the simulation its own noise.
    assert (
        stats.binomtest(sum(one.p_value <= 0.05 for one in results), 200, 0.05, "greater").pvalue
        > 0.05
    )
    assert np.mean([one.low <= 0 <= one.high for one in results]) >= 0.9


@pytest.mark.parametrize("scores", [([1, 0], [1]), ([], []), ([1, None], [1, 0])])
def test_scores_that_do_not_pair_up_are_refused(scores):
    with pytest.raises(InputError):
        paired_comparison(*scores)


def test_repeats_of_one_question_are_one_piece_of_evidence():
    alone = paired_comparison([0] * 5, [1] * 5)
    repeated = paired_comparison([0] * 50, [1] * 50, clusters=list(range(5)) * 10)

    assert repeated.difference == 1
    assert repeated.p_value == pytest.approx(alone.p_value, abs=0.01)
