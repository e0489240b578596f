"""Label tasks: the reference rows, the classifier, probabilities, and the audit."""

import json
import math
import random

import pytest
from fake_models import ScriptedLLM
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnableLambda
from sklearn import metrics

from ensprompt_chains import Decision, InputError, classification_chain, few_shot_chain, load_chain
from evaluators import compare, dry_run, evaluate, load_findings, load_study, run_study

WORDS = {
    "billing": ["invoice", "refund", "charge", "price"],
    "shipping": ["parcel", "courier", "delivery", "tracking"],
    "account": ["password", "login", "profile", "email"],
}


def tickets(count, start=0):
    """Half are about billing."""
    teams = ["billing", "shipping", "billing", "account"]
    return [
        {"ticket": f"my {' '.join(random.Random(i).sample(WORDS[team], 2))} no{i}", "team": team}
        for i in range(start, start + count)
        for team in [teams[i % 4]]
    ]


@pytest.fixture
def guesser():
    return ScriptedLLM(respond=lambda prompt: "shipping")


@pytest.mark.parametrize(("classifier", "fitted"), [(False, 20), (True, 61)])
def test_a_reference_row_alone_is_fitted_on_a_sample_with_every_label(
    guesser, tmp_path, monkeypatch, classifier, fitted
):
    monkeypatch.setattr("evaluators.execution.fitted._MAX_REFERENCE_EXAMPLES", 20)
    examples = [*tickets(60, 100), {"ticket": "my lawyer", "team": "legal"}]

    findings = compare(tickets(12), guesser, examples=examples, classifier=classifier, out=tmp_path)

    [recipe] = (tmp_path / "references").glob("*.json")
    assert repr(load_chain(recipe, None)) == f"ClassificationChain(labels=4, examples={fitted})"
    assert any("20 of the 61" in note for note in findings.tables[0].notes) != classifier


def test_a_plain_comparison_also_tries_the_classifier_and_ships_it(guesser, tmp_path):
    findings = compare(tickets(40), guesser, examples=tickets(60, 100), out=tmp_path)

    [table] = findings.tables
    assert [one.variant for one in findings.results][-2:] == ["err/bm25", "classifier"]
    assert (table.winner.variant, table.winner.score) == ("classifier", 1)
    assert {one.name: one.score for one in table.references} == {
        "majority label": 0.5,
        "examples alone": 1,
    }
    assert [one["variant"] for one in findings.to_dict()["references"]] == [
        "majority label",
        "examples alone",
    ]
    assert "by their words alone" in " ".join(str(findings).split())
    calls = len(guesser.seen)
    chain = load_chain(tmp_path / table.winner.recipe, guesser)
    assert chain.invoke("a login and password").label == "account"
    assert len(guesser.seen) <= calls + 1


@pytest.mark.parametrize(
    ("options", "calls", "is_bounded"),
    [
        ({"limit": 4}, 20, True),
        ({"limit": 4, "classifier": True}, 60, False),
        ({"limit": 40}, 60, False),
        ({"limit": 18, "examples": None}, 90, True),  # Five folds, and the fit to ship.
    ],
)
def test_a_limit_bounds_a_fit_that_was_not_asked_for(
    guesser, tmp_path, capsys, options, calls, is_bounded
):
    options = {"examples": tickets(60, 100)} | options
    [table] = compare(tickets(40), guesser, out=tmp_path, **options).tables

    assert f"Fitting the classifier takes {calls} calls" in capsys.readouterr().err
    assert calls < len(guesser.seen) <= calls + 5 * options["limit"]
    assert any("Because of the limit" in note for note in table.notes) == is_bounded
    assert table.result("classifier").n == options["limit"]


def test_the_classifier_takes_a_model_with_steps_after_it(guesser):
    findings = compare(tickets(12), guesser | StrOutputParser(), examples=tickets(30, 100))
    assert (findings.results[-1].variant, findings.results[-1].score) == ("classifier", 1)


def test_a_rerun_fits_nothing_and_a_report_needs_no_model(guesser, tmp_path):
    first = compare(tickets(40), guesser, examples=tickets(60, 100), out=tmp_path)
    calls = len(guesser.seen)

    assert (
        compare(tickets(40), guesser, examples=tickets(60, 100), out=tmp_path).results
        == first.results
    )
    assert load_findings(tmp_path).results == first.results
    assert len(guesser.seen) == calls


def test_a_comparison_of_prompts_advises_one_and_points_to_the_examples(guesser, tmp_path):
    findings = compare(tickets(40), guesser, selectors=["bm25"], out=tmp_path)

    assert [one.variant for one in findings.results] == ["vanilla/bm25", "err/bm25"]
    for shown in (" ".join(str(findings).split()), (tmp_path / "report.html").read_text()):
        assert "No model is shown to beat the examples alone: they score 100" in shown
        assert "classifier=True" in shown
        assert shown.count("load_chain(") == 1
    assert f"{findings.tables[0].winner.recipe}', model)" in str(findings)
    alone = load_chain(tmp_path / findings.references[1].recipe, None)
    assert alone.invoke("the courier lost my parcel").label == "shipping"


def test_no_classifier_is_fitted_on_an_item_that_it_is_asked(guesser):
    """The labels are noise, so only a leak could score well."""
    draw = random.Random(0)
    rows = [{"ticket": f"word{i} other{i}", "team": draw.choice(list(WORDS))} for i in range(90)]

    findings = compare(rows, guesser, selectors=["bm25"], classifier=True)

    assert findings.results[-1].n == 90
    assert max(findings.results[-1].score, findings.references[1].score) < 0.5


def test_a_fit_counts_against_the_limit_of_calls(guesser):
    findings = compare(tickets(10), guesser, examples=tickets(60, 100), max_calls=50)

    assert len(guesser.seen) == 40
    assert findings.results[-1].n == 0
    assert "Its fit takes 60 calls" in " ".join(findings.notes)


def test_a_dry_run_counts_the_fit(server, tmp_path):
    server.respond = lambda prompt: "billing"
    for name, rows in {"test": tickets(10), "pool": tickets(40, 100)}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "study.toml").write_text(
        'models = ["openai:m"]\nclassifier = true\nselectors = ["bm25"]\n'
        '[[tasks]]\ndata = "test.jsonl"\nexamples = "pool.jsonl"'
    )
    study = load_study(tmp_path / "study.toml", model_options={"base_url": server.url})

    assert dry_run(study, tmp_path / "run").calls == 2 * 10 + 40 + 10
    run_study(study, tmp_path / "run")
    assert dry_run(study, tmp_path / "run").calls == 0


def test_the_classifier_is_refused_where_there_are_no_labels(guesser):
    rows = [{"question": f"{i} + 1", "answer": i + 1} for i in range(30)]
    with pytest.raises(InputError, match="closed set of labels"):
        compare(rows, guesser, classifier=True)


@pytest.mark.parametrize("seed", range(3))
def test_label_metrics_equal_scikit_learns(seed):
    draw, rows, labels = random.Random(seed), tickets(40), sorted(WORDS)
    weights = {row["ticket"]: [draw.random() for _ in labels] for row in rows}
    shares = [[one / sum(own) for one in own] for own in weights.values()]
    decisions = {}
    for ticket, own in zip(weights, shares, strict=True):
        ranked = dict(sorted(zip(labels, own, strict=True), key=lambda pair: -pair[1]))
        decisions[ticket] = Decision(*next(iter(ranked.items())), ranked, used_model=True)
    chain = RunnableLambda(lambda row: decisions[row["ticket"]])
    targets, answers = [row["team"] for row in rows], [one.label for one in decisions.values()]

    expected = {
        "macro_f1": metrics.f1_score(targets, answers, average="macro"),
        "log_loss": metrics.log_loss(targets, shares),
        "brier": metrics.brier_score_loss(targets, shares),
    }

    assert {name: evaluate(chain, rows, metric=name).score for name in expected} == pytest.approx(
        expected
    )


def test_a_lower_loss_is_better(tmp_path):
    def respond(prompt):
        ticket = prompt.rpartition("my ")[2]
        team = next(team for team, words in WORDS.items() if ticket.split()[0] in words)
        return team if "Examples with" in prompt else "account"

    findings = compare(
        tickets(40), ScriptedLLM(respond=respond), selectors=["bm25"], metric="brier"
    )

    [comparison] = findings.comparisons
    assert (comparison.difference < 0, comparison.verdict) == (True, "better")
    assert findings.tables[0].winner.variant == "err/bm25"
    assert "brier (lower is better)" in str(findings)
    assert "The model gave no probabilities" in " ".join(findings.tables[0].notes)


def test_a_benchmark_is_compared_by_the_probabilities_of_a_local_model(smollm, shared_data):
    findings = compare("csqa", smollm, data_dir=shared_data / "paper", limit=4, metric="log_loss")

    assert all(0 < one.score < 3 * math.log(5) for one in findings.results)
    assert findings.results[0].score != findings.results[1].score


def test_evaluate_scores_a_classifier_as_it_is():
    result = evaluate(classification_chain(None, tickets(60, 100)), tickets(20))
    assert (result.score, result.answers[:2]) == (1, ["billing", "shipping"])


@pytest.mark.parametrize("wrap", [lambda chain: chain, lambda chain: chain.with_config()])
def test_a_users_classifier_gains_nothing_from_holding_the_item(wrap):
    draw = random.Random(0)
    rows = [{"ticket": f"word{i} other{i}", "team": draw.choice(list(WORDS))} for i in range(40)]

    assert evaluate(wrap(classification_chain(None, rows)), rows).score < 0.6


@pytest.mark.parametrize("chain", ["classifier", "its label", "few-shot"])
def test_a_label_that_no_item_has_is_not_read_as_one_that_some_have(chain):
    names = {"billing": "Shipping costs", "shipping": "Shipping", "account": "Account"}
    classifier = classification_chain(None, [r | {"team": names[r["team"]]} for r in tickets(40)])
    model = ScriptedLLM(respond=lambda text: classifier.invoke(text).label)
    chains = {
        "classifier": classifier,
        "its label": classifier | (lambda decision: decision.label),
        "few-shot": few_shot_chain(
            PromptTemplate.from_template("{ticket}"), model, kind="label", choices=[*names.values()]
        ),
    }
    items = [r | {"team": r["team"].replace("billing", "shipping")} for r in tickets(20, 100)]

    found = evaluate(chains[chain], items)

    assert (found.score, set(found.answers)) == (0.5, {"Shipping costs", "shipping", "account"})


def test_a_label_that_may_be_a_typo_is_pointed_out():
    rows = tickets(40)
    rows[0]["team"], rows[1]["team"] = "biling", "legal"
    said = "The label 'biling' is on one row only. If it means 'billing', correct it."

    with pytest.warns(UserWarning, match=said) as warned:
        chain = classification_chain(None, rows)

    notes = evaluate(chain, rows).notes
    assert len(warned) == 1
    assert [note for note in notes if "one row only" in note] == [said]


def test_an_unparsed_reply_is_quoted():
    found = evaluate(RunnableLambda(lambda row: "No idea."), tickets(12))

    assert any("could be read, such as 'No idea.'" in note for note in found.notes)


def test_abstaining_is_counted_apart():
    unsure = Decision(None, 0.4, {"billing": 0.4, "account": 0.3, "shipping": 0.3}, False)
    result = evaluate(RunnableLambda(lambda _: unsure), tickets(8))
    assert (result.score, result.abstained, result.unparsed) == (0, 8, 0)


def test_the_advised_recipe_exists_when_the_same_data_comes_under_another_name(guesser, tmp_path):
    for name in "ab":
        findings = compare(tickets(20), guesser, name=name, out=tmp_path)

    assert all((tmp_path / one.recipe).is_file() for one in findings.results)
    assert "Calls to fit classifiers<dd>100 more" in (tmp_path / "report.html").read_text()


def test_a_later_models_classifier_is_fitted_on_a_rerun(tmp_path):
    models = {name: ScriptedLLM(respond=lambda prompt: "billing") for name in "ab"}
    for classifier in (False, True):
        findings = compare(
            tickets(20), models, selectors="bm25", classifier=classifier, out=tmp_path
        )

    assert {one.n for one in findings.results} == {20}


def test_a_later_metric_that_needs_probabilities_is_refused_before_any_call(guesser):
    with pytest.raises(InputError, match="Name it first"):
        compare(tickets(20), guesser, metric=["accuracy", "brier"])
    assert not guesser.seen


def test_the_report_lists_the_errors_by_label(guesser, tmp_path):
    compare(tickets(8), guesser, formats=["vanilla"], selectors=["bm25"], out=tmp_path)

    page = (tmp_path / "report.html").read_text()
    assert (
        page.index("billing: 4 errors")
        < page.index(tickets(1)[0]["ticket"])
        < page.index("account: 2 errors")
    )
    assert (tmp_path / "figures/labels-1.png").is_file()


def test_the_audit_names_a_swapped_label_and_a_conflict(ensprompt, tmp_path):
    rows = tickets(80)
    rows[5]["team"] = "account"
    rows.append({"ticket": rows[0]["ticket"].upper(), "team": "shipping"})
    path = tmp_path / "tickets.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))

    printed = ensprompt("audit", path).stdout
    found = json.loads(ensprompt("audit", path, "--json").stdout)

    assert {(one["position"], one["suggested"]) for one in found["suspects"]} == {
        (5, "shipping"),
        (80, "billing"),
    }
    assert "1, 81     billing, shipping" in printed
