import random
import re
import warnings

import pytest
from fake_models import ScriptedLLM

from ensprompt_chains import few_shot_chain, load_chain, load_recipe
from evaluators import tune

WORDS = {"billing": ["invoice", "charge"], "shipping": ["parcel", "courier"], "login": ["password"]}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tickets():
    """Their words give the team away."""
    rng = random.Random(0)
    teams = (list(WORDS)[i % 3] for i in range(300))
    return [
        {"ticket": f"case{i} about my {rng.choice(WORDS[team])}", "team": team}
        for i, team in enumerate(teams)
    ]


def said(tuning):
    return " ".join(str(tuning).split())


def guesser():
    return ScriptedLLM(respond=lambda prompt: random.Random(prompt).choice(list(WORDS)))


@pytest.mark.parametrize("budget", [80, 301, 1000])
def test_it_wins_within_the_budget_and_is_saved_with_every_row(tickets, budget):
    tuning = tune(tickets, model := guesser(), budget=budget)

    assert (tuning.chosen.name, tuning.chosen.score) == ("classifier", 1)
    assert tuning.search.fitting_calls < len(model.seen) == tuning.search.calls <= budget
    assert f"load_chain('{tuning.recipe.as_posix()}', model)" in str(tuning)
    calls, chain = len(model.seen), load_chain(tuning.recipe, model)
    assert (len(model.seen), repr(chain)) == (calls, "ClassificationChain(labels=3, examples=300)")
    assert chain.invoke("Where is my parcel?").label == "shipping"


def test_one_for_sets_of_labels_is_saved_with_every_row_too(tickets):
    pairs = zip(tickets[:120], tickets[1::2], strict=False)
    rows = [
        {"ticket": f"{a['ticket']} and {b['ticket']}", "team": sorted({a["team"], b["team"]})}
        for a, b in pairs
    ]
    tuning = tune(rows, model := guesser(), budget=120, kind="label_set")

    assert tuning.chosen.name == "classifier"
    assert tuning.search.fitting_calls == 12 + 48 < len(model.seen) <= 120
    assert "examples=120" in repr(load_chain(tuning.recipe, model))
    assert "examples=120" in repr(load_chain(tuning.folder / tuning.references[1].recipe, None))


def test_the_report_counts_the_calls_of_both_fits(tickets):
    page = (tune(tickets, guesser(), budget=100).folder / "report.html").read_text()

    assert re.findall(r"to fit classifiers<dd>(\d+)", page) == [str(10 + 40)]


def test_the_margin_of_the_cheapest_can_be_set(server, tickets):
    server.respond = guesser().respond
    options = {"model_options": {"base_url": server.url}, "budget": 400, "margin": 0.5}
    cheapest = tune(tickets, "openai:m", **options).tables[0].cheapest

    assert (cheapest.name, cheapest.margin) == ("classifier", 0.5)
    assert cheapest.measure == "tokens_per_call"


def test_the_calls_that_it_skips_are_not_counted_and_pay_for_more_items(server, tickets):
    server.respond = guesser().respond
    tuning = tune(tickets, "openai:m", model_options={"base_url": server.url}, budget=400)

    assert tuning.challenger.tokens_per_call < tuning.baseline.tokens_per_call
    assert 399 <= len(server.requests) == tuning.search.calls <= 400
    assert f"This took {len(server.requests)} of 400 calls" in said(tuning)
    assert "tokens an item" in said(tuning)


def test_a_failed_fit_counts_the_calls_that_it_made_and_passes_on_the_rest(tickets):
    model = ScriptedLLM(respond=lambda p: "login" if p.count("Ticket:") < 6 else 1 / 0)
    tuning = tune(tickets, model, budget=500, k=[2, 4])

    fitting = sum(prompt.count("Ticket:") >= 6 for prompt in model.seen)
    assert tuning.search.fitting_calls == fitting < 50
    assert 500 - (50 - fitting) < len(model.seen) == tuning.search.calls <= 500
    assert "classifier was left out, as its fit failed" in said(tuning)


def test_the_examples_alone_are_the_one_advice_if_they_score_highest(tickets):
    model = ScriptedLLM(respond=lambda p: "login" if p.count("Ticket:") < 6 else 1 / 0)
    tuning = tune(tickets, model, budget=200)

    assert (tuning.chosen.name, tuning.to_dict()["recipe"]) == (
        "examples alone",
        str(tuning.recipe),
    )
    assert "Use the examples alone, with no model: its accuracy is 100.0" in said(tuning)
    assert re.findall(r"load_chain\((.*?)\)", said(tuning)) == [
        f"'{tuning.recipe.as_posix()}', None"
    ]
    assert tuning.tables[0].winning.difference == pytest.approx(1 - tuning.baseline.score)
    assert not re.search("--classifier|cheap", said(tuning))
    assert (tuning.folder / "report.html").read_text().count("load_chain(") == 1
    assert repr(load_chain(tuning.recipe, None)) == "ClassificationChain(labels=3, examples=300)"
    with warnings.catch_warnings(action="error"):
        decision = load_chain(tuning.recipe, model).invoke("Where is my parcel?")
    assert tuning.chosen.is_classifier
    assert (decision.label, decision.used_model) == ("shipping", False)


def test_without_it_the_one_advice_is_a_prompt(tickets):
    tuning = tune(tickets, guesser(), budget=100, classifier=False)

    assert tuning.chosen in tuning.results
    assert re.findall(r"load_chain\((.*?)\)", said(tuning)) == [
        f"'{tuning.recipe.as_posix()}', model"
    ]


def test_its_last_fit_is_not_paid_for_if_it_loses_the_confirmation(rows, colour_of):
    """It wins the race, as only the baseline's kind of prompt is answered."""
    model = ScriptedLLM(respond=lambda p: colour_of(p) if p.count("item") == 5 else "red")
    options = {"selectors": "random", "formats": "vanilla", "k": 4, "classifier": True}
    tuning = tune(rows, model, budget=100, **options)

    assert (tuning.challenger.name, tuning.chosen) == ("classifier", tuning.baseline)
    assert tuning.search.fitting_calls == 10
    assert len(model.seen) == tuning.search.calls == 60


def test_the_users_instructions_come_before_its_last_fit(tickets):
    instructions = {"old": "Guess.", "new": "Be exact."}
    tuning = tune(tickets, model := guesser(), budget=100, instructions=instructions)

    assert tuning.search.fitting_calls <= 20
    assert sum("Be exact." in prompt for prompt in model.seen) >= 15


def test_it_is_confirmed_on_items_that_it_was_not_fitted_to(rows):
    shuffled = random.Random(0).sample(rows, len(rows))
    noise = [row | {"colour": other["colour"]} for row, other in zip(rows, shuffled, strict=True)]
    options = {"selectors": "random", "formats": "vanilla", "k": 4, "classifier": True}
    tuning = tune(noise, ScriptedLLM(respond=lambda prompt: "red"), budget=300, **options)

    assert tuning.challenger.name == "classifier"
    assert max(one.score for one in tuning.results + tuning.references) < 0.6


def test_a_given_pool_is_fitted_once_and_stays_as_it_is(tickets):
    tuning = tune(tickets[100:], model := guesser(), examples=tickets[:100], budget=300)

    assert tuning.search.fitting_calls == 100
    assert len(model.seen) <= 300
    assert "examples=100" in repr(load_chain(tuning.recipe, model))


def test_a_rerun_fits_nothing_again(server, tickets):
    server.respond = guesser().respond
    options = {"model": "openai:m", "model_options": {"base_url": server.url}, "budget": 200}
    first, calls = tune(tickets, **options), len(server.requests)
    again = tune(tickets, **options)

    assert first.chosen.name == "classifier"
    assert (again.recipe, again.search, len(server.requests)) == (first.recipe, first.search, calls)


def test_a_better_prompt_beats_it_and_gets_the_calls_of_its_last_fit(rows, likes_headings):
    tuning = tune(rows, likes_headings, budget=200)

    assert tuning.chosen.format.startswith("err")
    assert (tuning.search.fitting_calls, tuning.gain.n) == (20, 30)


def test_each_model_has_one_and_all_share_the_budget(tickets):
    models = {"a": guesser(), "b": guesser()}
    tuning = tune(tickets, models, budget=300)

    assert re.fullmatch("[ab]: classifier", tuning.chosen.name)
    assert sum(len(one.seen) for one in models.values()) <= tuning.search.calls <= 300


def test_a_budget_too_small_for_it_says_so(tickets):
    assert "too few to fit the classifier" in str(tune(tickets, guesser(), budget=60))


def test_the_released_way_to_load_the_result_still_answers(tickets):
    tuning = tune(tickets, model := guesser(), budget=100)
    with pytest.warns(UserWarning, match="Use load_chain"):
        chain = few_shot_chain(load_recipe(tuning.recipe), model, **tuning.chosen.reading)

    assert chain.invoke({"ticket": "my parcel"}) in WORDS
