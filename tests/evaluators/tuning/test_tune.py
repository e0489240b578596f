import json
import re
import zlib
from pathlib import Path

import pytest
from fake_models import ScriptedLLM
from langchain_core.embeddings import Embeddings
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate

from ensprompt_chains import InputError, ModelError, few_shot_chain, load_chain, load_recipe
from ensprompt_chains.errors import ModelUnavailableError
from evaluators import load_findings, tune, write_report


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rows():
    return [
        {"text": f"item{i} thing", "colour": ("red", "green", "blue")[i % 3]} for i in range(600)
    ]


def mentioned(prompt):
    """The numbers of a prompt's examples, and that of its input."""
    *examples, asked = map(int, re.findall(r"item(\d+)", prompt, re.I))
    return examples, asked


def own_prompt(rows):
    return FewShotPromptTemplate(
        examples=[{"q": row["text"], "colour": row["colour"]} for row in rows],
        example_prompt=PromptTemplate.from_template("Q: {q}\nA: {colour}"),
        suffix="Q: {text}\nA:",
    )


def by_luck(colour_of, chance):
    """Right with the chance that a function of the prompt gives, and otherwise wrong."""
    return ScriptedLLM(
        respond=lambda prompt: (
            colour_of(prompt) if zlib.crc32(prompt.encode()) / 2**32 < chance(prompt) else "no idea"
        )
    )


def test_it_finds_the_traits_that_matter_and_writes_their_recipe(rows, colour_of):
    def chance(prompt):
        return 0.3 + 0.3 * ("Examples with" in prompt) + 0.3 * (len(mentioned(prompt)[0]) == 8)

    model = by_luck(colour_of, chance)
    tuning = tune(rows[300:], model, examples=rows[:300], budget=900, k=[2, 4, 8], classifier=False)

    assert tuning.gain.verdict == "better"
    assert tuning.gain.low < 0.6 < tuning.gain.high
    assert (tuning.baseline.variant, tuning.chosen) == ("vanilla/random", tuning.challenger)
    assert tuning.recipe.is_relative_to("runs")
    assert f"load_chain('{tuning.recipe.as_posix()}', model)" in str(tuning)
    confirmed = model.seen[-1]
    text = load_recipe(tuning.recipe).format(text=f"item{mentioned(confirmed)[1]} thing")
    assert text == confirmed
    assert chance(text) == pytest.approx(0.9)


@pytest.mark.parametrize("budget", [36, 37, 100, 333, 2000])
def test_the_budget_is_kept_and_mostly_used(rows, colour_of, budget):
    model = by_luck(colour_of, lambda prompt: 0.5)
    tuning = tune(rows, model, budget=budget, classifier=False)

    assert 0.9 * budget <= len(model.seen) == tuning.search.calls <= budget


def test_examples_search_and_confirmation_share_no_question(rows, colour_of):
    shouted = [row | {"text": row["text"].replace("thing", " THING")} for row in rows[:200]]
    model = by_luck(colour_of, lambda prompt: 0.5)
    examples = rows[100:300] + shouted[:50]
    tuning = tune(rows[:200] + shouted, model, examples=examples, budget=1500, classifier=False)

    calls, last = list(map(mentioned, model.seen)), 2 * tuning.gain.n
    examples = {number for shown, _ in calls for number in shown}
    searched, confirmed = ({asked for _, asked in part} for part in (calls[:-last], calls[-last:]))
    assert len(confirmed) == tuning.gain.n > 50
    assert len(searched) > 50
    assert (examples & searched, examples & confirmed, searched & confirmed) == (set(),) * 3


@pytest.mark.parametrize("is_given", [True, False], ids=["given twice", "a small file"])
def test_a_pool_that_is_also_the_test_file_is_divided(rows, likes_headings, is_given):
    examples = rows[:100] if is_given else None
    tuning = tune(rows[:100], likes_headings, examples=examples, budget=400, classifier=False)

    calls = list(map(mentioned, likes_headings.seen))
    assert tuning.gain.n == 25
    assert "Every row is tested" not in str(tuning)
    assert not {asked for _, asked in calls} & {number for shown, _ in calls for number in shown}


def test_among_equals_it_takes_the_shortest_prompt(rows, colour_of):
    tuning = tune(rows, ScriptedLLM(respond=colour_of), budget=300, classifier=False)

    assert re.fullmatch(r"vanilla/\w+/k2(/seed\d)?", tuning.challenger.variant)
    assert tuning.gain.verdict == "no detectable difference"
    assert tuning.challenger.recipe in str(tuning)


def test_an_unproven_gain_replaces_our_baseline_but_not_the_users_prompt(rows, colour_of):
    def respond(prompt):
        is_hard = mentioned(prompt)[1] % 15 == 0
        return "no idea" if is_hard and "Examples with" not in prompt else colour_of(prompt)

    model, options = ScriptedLLM(respond=respond), {"budget": 200, "formats": "err", "k": 4}
    ours = tune(rows[4:], model, out="ours", **options)
    own = tune(rows[4:], model, prompt=own_prompt(rows[:4]), out="own", **options)

    for tuning in (ours, own):
        assert tuning.gain.difference > 0
        assert tuning.gain.verdict == "no detectable difference"
    assert (ours.chosen, own.chosen) == (ours.challenger, own.baseline)
    assert f"{own.challenger.name} did better by" in " ".join(str(own).split())


@pytest.mark.parametrize("size", [120, 600])
def test_a_saved_prompt_draws_on_every_row_of_the_file(rows, likes_headings, size):
    tuning = tune(rows[:size], likes_headings, budget=100, selectors="bm25", formats="err")
    prompt = load_recipe(tuning.recipe)

    assert all(i in mentioned(prompt.format(text=f"item{i}"))[0] for i in range(size))
    assert f"all {size} rows" in " ".join(str(tuning).split())


def test_instructions_and_models_are_searched(rows, colour_of):
    weak = by_luck(colour_of, lambda prompt: 0.2 + 0.2 * ("Be exact." in prompt))
    strong = by_luck(colour_of, lambda prompt: 0.5 + 0.45 * ("Be exact." in prompt))
    tuning = tune(
        rows,
        {"weak": weak, "strong": strong},
        instructions={"old": "Guess.", "new": "Be exact."},
        budget=600,
        classifier=False,
    )

    assert (tuning.baseline.model, tuning.baseline.instruction) == ("weak", "old")
    assert (tuning.chosen.model, tuning.chosen.instruction) == ("strong", "new")
    assert "Use strong: new/" in str(tuning)
    assert "Be exact." in load_recipe(tuning.recipe).format(text="item0")
    assert len(weak.seen) + len(strong.seen) <= 600
    assert load_findings(tuning.folder).results == tuning.results


def test_the_command_takes_several_instructions_and_models(sheet, server, ensprompt, colour_of):
    def respond(prompt):
        is_best = "Be exact." in prompt and server.requests[-1]["model"] == "b"
        return colour_of(prompt) if is_best else "red"

    server.respond = respond
    command = ["tune", sheet, "--model", "openai:a", "--model", "large=openai:b", "--json"]
    command += ["--instruction", "Guess.", "--instruction", "exact=Be exact.", "--no-classifier"]
    done = ensprompt(*command, "--base-url", server.url, "--concurrency", 1, "--budget", 200)

    assert json.loads(done.stdout)["search"]["winner"].startswith("large: exact/")


class ByColour(Embeddings):
    """Puts things of one colour together, and counts the examples that it embeds."""

    embedded = 0

    def embed_query(self, text):
        colour = int(re.findall(r"\d+", text)[-1]) % 3 if "item" in text else 3
        return [float(colour == axis) for axis in range(4)]

    def embed_documents(self, texts):
        self.embedded += len(texts)
        return list(map(self.embed_query, texts))


def test_embeddings_are_searched_where_there_are_any(rows, colour_of, monkeypatch):
    def respond(prompt):
        examples, asked = mentioned(prompt)
        return colour_of(prompt) if {one % 3 for one in examples} == {asked % 3} else "no idea"

    embeddings = ByColour()
    monkeypatch.setattr("langchain.embeddings.init_embeddings", lambda name: embeddings)
    options = {"budget": 400, "embeddings": "test:by-colour", "metric": lambda a, b: a == b}
    tuning = tune(rows, ScriptedLLM(respond=respond), **options)

    assert (tuning.chosen.selector, tuning.chosen.score) == ("embedding", 1)
    assert tuning.search.candidates == 204
    assert embeddings.embedded == 300  # Once, whatever k is.
    assert load_chain(tuning.recipe, ScriptedLLM(respond=respond)).invoke("item1000") == "green"


def test_the_users_prompt_is_the_baseline_and_its_examples_are_never_asked(rows, likes_headings):
    prompt = own_prompt(rows[:40])
    tuning = tune(rows[:120], likes_headings, prompt=prompt, selectors=["own"], budget=300)

    assert (tuning.baseline.variant, tuning.gain.verdict) == ("vanilla/own", "better")
    assert min(mentioned(one)[1] for one in likes_headings.seen) >= 40
    chain = few_shot_chain(load_recipe(tuning.recipe), likes_headings)
    assert chain.invoke({"text": "item1000"}) == "green"


def test_cot_is_tried_where_there_are_rationales(rows, colour_of):
    worked = [row | {"why": "Think."} for row in rows]
    model = ScriptedLLM(
        respond=lambda prompt: f"So.\nColour: {colour_of(prompt)}" if "Think." in prompt else "red"
    )
    options = {"inputs": "text", "target": "colour", "rationale": "why", "budget": 400}

    assert tune(worked, model, **options).chosen.cot
    assert not tune(worked, model, cot=False, **options).challenger.cot


def test_order_and_the_seed_of_the_nouns_are_searched(rows, colour_of):
    def chance(prompt):
        examples, _ = mentioned(prompt)
        return 0.1 + 0.8 * (examples[0] > examples[1])  # BM25's ties go to the earlier example.

    options = {"selectors": "bm25", "formats": "err-fixed", "k": 4, "seeds": [5, 6]}
    tuning = tune(rows, by_luck(colour_of, chance), budget=200, **options)

    assert tuning.search.candidates == 4
    assert re.fullmatch("err-fixed/bm25/k4/reversed/seed[56]", tuning.challenger.variant)


def test_a_stopped_search_goes_on_to_the_same_result(rows, colour_of):
    def respond(prompt):
        if len(model.seen) == 150:
            raise KeyboardInterrupt
        return steady.respond(prompt)

    steady, model = by_luck(colour_of, lambda prompt: 0.5), ScriptedLLM(respond=respond)
    expected = tune(rows, steady, budget=400, out="steady")
    options = {"budget": 400, "out": "stopped", "model_options": {"concurrency": 1}}
    with pytest.raises(KeyboardInterrupt):
        tune(rows, model, **options)
    assert "The search is unfinished" in str(load_findings("stopped"))

    assert tune(rows, model, **options).gain == expected.gain
    assert len(model.seen) == len(steady.seen) + 1


def test_a_finished_search_costs_nothing_to_repeat_or_report(sheet, server, ensprompt, colour_of):
    server.respond = colour_of
    command = ["tune", sheet, "--model", "openai:m", "--base-url", server.url, "--budget", 120]
    first = ensprompt(*command, "--k", "2,4", "--json")
    calls = len(server.requests)
    again = ensprompt(*command, "--k", "2,4", "--json")
    printed = json.loads(first.stdout)

    assert (again.stdout, len(server.requests)) == (first.stdout, calls)
    assert calls <= printed["search"]["calls"] <= 120
    assert Path(printed["recipe"]).is_file()
    assert printed["search"]["winner"] in ensprompt("report", "runs/tune-things").stdout


def test_a_second_winner_in_one_folder_is_pointed_out(rows, likes_headings):
    tune(rows, likes_headings, budget=100, formats="err")
    tuning = tune(rows, likes_headings, budget=100, formats="err-fixed")

    assert "1 other winner" in str(tuning)


def test_the_report_shows_the_search_but_none_of_its_scores(rows, likes_headings):
    tuning = tune(rows, likes_headings, budget=300, classifier=False)
    page = write_report(tuning).read_text()

    assert f"Use {tuning.challenger.variant}" in page
    assert "<h3>Search</h3>" in page
    assert [one.name for one in tuning.references] == ["majority label", "examples alone"]
    assert {one.n for one in tuning.results + tuning.references} == {50}
    assert len(set(re.findall(r"(?:vanilla|err|err-fixed)/\w+", page))) == 2


def test_a_prompt_that_often_fails_loses(rows, colour_of):
    def respond(prompt):
        examples, asked = mentioned(prompt)
        if len(examples) == 8 and asked % 3:
            raise ValueError("too long")
        return colour_of(prompt) if len(examples) == 8 or asked % 5 else "no idea"

    assert "/k8" not in tune(rows, ScriptedLLM(respond=respond), budget=900).challenger.variant


def test_a_winner_gains_nothing_by_failing_on_hard_items(rows, colour_of):
    def respond(prompt):
        is_hard = mentioned(prompt)[1] % 4 == 0
        if "Examples with" in prompt and is_hard:
            raise ValueError("refused")
        return (
            "no idea"
            if not is_hard and mentioned(prompt)[1] % 21 == 0 and "Examples with" not in prompt
            else colour_of(prompt)
        )

    tuning = tune(rows, ScriptedLLM(respond=respond), budget=600, formats="err")

    assert tuning.gain.difference < 0
    assert "count as wrong. The first: ValueError: refused" in str(tuning)


def test_an_item_that_always_fails_does_not_stop_the_search(rows, colour_of):
    def respond(prompt):
        examples, asked = mentioned(prompt)
        if asked == mentioned(model.seen[0])[1]:
            raise ValueError("refused")
        return colour_of(prompt) if len(examples) == 8 else "red"

    model = ScriptedLLM(respond=respond)
    tuning = tune(rows, model, budget=500)

    assert "/k8" in tuning.chosen.variant


def test_the_baseline_has_four_examples_whatever_is_searched(rows, colour_of):
    model = ScriptedLLM(respond=lambda p: colour_of(p) if len(mentioned(p)[0]) > 1 else "red")

    assert tune(rows, model, budget=200, k=[1, 8]).baseline.score == 1


@pytest.mark.parametrize(
    ("budget", "good_calls", "classifier"),
    [(60, 0, False), (600, 99, False), (600, 410, False), (600, 20, True)],
    ids=["a short search", "the search", "the confirmation", "the fit"],
)
def test_an_outage_stops_the_run_and_the_next_goes_on(
    rows, colour_of, budget, good_calls, classifier
):
    def respond(prompt):
        if is_down and len(model.seen) > good_calls:
            raise TimeoutError("the server is down")
        return colour_of(prompt)

    is_down, model = True, ScriptedLLM(respond=respond)
    with pytest.raises(ModelError, match=r"Run it again.*the server is down"):
        tune(rows, model, budget=budget, classifier=classifier)
    is_down, before = False, len(model.seen)
    tuning = tune(rows, model, budget=budget, classifier=classifier)

    assert before <= good_calls + 110
    assert (tuning.challenger.score, tuning.gain.left_out) == (1, 0)


def test_one_model_that_is_down_stops_the_run_before_it_wastes_the_budget(rows, colour_of):
    def respond(prompt):
        if is_down:
            raise TimeoutError("the server is down")
        return colour_of(prompt)

    models = {"weak": ScriptedLLM(respond=lambda _: "red"), "strong": ScriptedLLM(respond=respond)}
    is_down = True
    with pytest.raises(ModelError, match=r"every call to strong.*the server is down"):
        tune(rows, models, budget=200, classifier=False)
    assert sum(len(one.seen) for one in models.values()) < 50
    is_down = False

    assert tune(rows, models, budget=200, classifier=False).chosen.model == "strong"


def test_a_rerun_asks_only_for_the_confirmation_items_that_timed_out(rows, colour_of):
    def respond(prompt):
        if is_flaky and mentioned(prompt)[1] % 2:
            raise TimeoutError
        return colour_of(prompt) if len(mentioned(prompt)[0]) > 6 else "red"

    is_flaky, model = True, ScriptedLLM(respond=respond)
    first = tune(rows, model, budget=300, classifier=False)
    is_flaky, before = False, len(model.seen)
    second = tune(rows, model, budget=300, classifier=False)

    assert (first.gain.verdict, second.gain.verdict) == ("inconclusive", "better")
    assert len(model.seen) - before == 2 * first.gain.left_out
    assert "of the search's items, so they counted for no" in " ".join(str(second).split())


def test_many_refusals_are_no_outage(rows, colour_of):
    model = ScriptedLLM(respond=lambda p: 1 / 0 if mentioned(p)[1] % 4 else colour_of(p))
    tuning = tune(rows, model, budget=300, classifier=False)

    assert tuning.challenger.rejected > tuning.gain.n / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 10}, "at least 36"),
        ({"limit": 30}, "leaves 30 distinct items.*Raise `limit`"),
        (
            {"prompt": own_prompt([{"text": "a", "colour": "red"}]), "instructions": {"a": "Go."}},
            "`instructions` cannot reword",
        ),
        ({"instrucions": {}}, "Choose from: .*classifier.*instructions"),
        ({"k": "2,x"}, "k: 'x' should be a valid integer"),
        ({"classifier": True, "budget": 50}, "too few to fit the classifier"),
        ({"classifier": True, "kind": "text"}, "closed set of labels"),
        ({"instruction": "Go.", "instructions": {"a": "Stop."}}, "not both"),
        ({"formats": "eer"}, "Unknown format 'eer'"),
        ({"selectors": "bm52"}, "bm25"),
        ({"k": [0]}, "greater than 0"),
        ({"k": 4, "formats": "vanilla", "selectors": "random"}, "nothing to try"),
        ({"seeds": range(1000)}, "2,000 is the most"),
    ],
)
def test_bad_options_fail_before_any_call(rows, likes_headings, options, message):
    with pytest.raises(InputError, match=message):
        tune(rows, likes_headings, **{"budget": 100} | options)
    assert not likes_headings.seen
    assert not Path("runs").exists()


def test_a_small_file_is_refused_with_what_to_do_instead(rows, likes_headings):
    with pytest.raises(InputError, match=r"too small.*100 rows.*Give more rows, or use `compare`"):
        tune(rows[:98], likes_headings, budget=1000)
    assert not likes_headings.seen


def test_few_items_do_not_use_up_a_large_budget(rows, likes_headings):
    tuning = tune(rows[:100], likes_headings, budget=5000, classifier=False)

    assert len(likes_headings.seen) == tuning.search.calls <= 16 * 25 + 2 * 25


@pytest.mark.parametrize("size", [100, 600])
def test_an_unsettled_result_names_the_budget_or_asks_for_rows(rows, colour_of, size):
    def respond(prompt):
        is_hard = mentioned(prompt)[1] % 7 == 0
        return "no idea" if is_hard and "Examples with" not in prompt else colour_of(prompt)

    model = ScriptedLLM(respond=respond)
    options = {"formats": "err", "selectors": "random", "k": 4}
    tuning = tune(rows[:size], model, budget=36 if size > 100 else 100, **options)

    said = " ".join(str(tuning).split())
    more = int(re.search(r"About (\d+) more items would settle it, if the gap holds", said)[1])
    if size == 100:
        assert "That takes more rows: 0 are left" in said
    else:
        budget = int(re.search(r"a budget of (\d+)", said)[1])
        assert tune(rows, model, budget=budget, **options).gain.n >= tuning.gain.n + more


def test_a_refused_key_in_mid_run_says_that_a_rerun_goes_on(rows, colour_of):
    def respond(prompt):
        if len(model.seen) > 20:
            raise ModelUnavailableError("The key has expired.")
        return colour_of(prompt)

    model = ScriptedLLM(respond=respond)
    with pytest.raises(
        ModelUnavailableError, match=r"expired.\nRun it again to go on.*kept in out"
    ):
        tune(rows, model, budget=100, classifier=False, out="out")


def test_prompts_that_are_too_long_are_no_outage(rows, colour_of):
    model = ScriptedLLM(respond=lambda p: colour_of(p) if len(mentioned(p)[0]) < 5 else 1 / 0)
    tuning = tune(rows, model, budget=1000, k=[2, 8, 16], classifier=False)

    assert "/k2" in tuning.challenger.variant
    refused = sum(len(mentioned(prompt)[0]) >= 5 for prompt in model.seen)
    assert f"{refused} of the search's calls were refused" in " ".join(str(tuning).split())


def test_with_a_loss_the_lowest_wins():
    def respond(prompt):
        examples, asked = mentioned(prompt)
        return str(asked + 8 - len(examples))

    rows = [{"text": f"item{i}", "size": i} for i in range(200)]
    tuning = tune(rows, ScriptedLLM(respond=respond), budget=300, metric="mae", k=[2, 4, 8])

    assert (tuning.challenger.k, tuning.chosen.score) == (8, 0)


@pytest.mark.parametrize(("metric", "k"), [("accuracy", 2), ("macro_f1", 8)])
def test_the_race_is_run_on_the_metric_that_was_asked_for(metric, k):
    def respond(prompt):
        """With two examples, 80% right by never naming a rare colour. With eight, 70%."""
        examples, asked = mentioned(prompt)
        if len(examples) < 8:
            return "red"
        return "green" if asked % 10 > 6 else rows[asked]["colour"]

    colours = ["green", "blue", *["red"] * 8]
    rows = [{"text": f"item{i}", "colour": colours[i % 10]} for i in range(1600)]
    options = {"formats": "vanilla", "selectors": "random", "k": [2, 8], "metric": metric}

    assert tune(rows, ScriptedLLM(respond=respond), budget=900, **options).challenger.k == k


def test_a_metric_of_ones_own_judges_each_reply_once(rows, likes_headings):
    judged = []
    tuning = tune(rows, likes_headings, budget=300, metric=lambda a, b: judged.append(a) or a == b)

    assert len(judged) == tuning.search.calls
