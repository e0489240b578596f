"""What a chain did wrong counts against it, and no figure misleads."""

import json
import re
import sqlite3
import zlib
from dataclasses import make_dataclass

import pytest
from fake_models import ScriptedChat, ScriptedLLM
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser, StrOutputParser
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from provider_servers import PROVIDERS, Reply
from pydantic import BaseModel
from scripted_server import completion, error

from ensprompt_chains import InputError, ModelUnavailableError, few_shot_chain, load_model
from evaluators import Metric, Study, compare, evaluate, load_findings, load_task, run_study

ASK = PromptTemplate.from_template("What is {text}?")
RANDOM = {"selectors": "random"}


class Colour(BaseModel):
    colour: str


def number(prompt):
    return int(re.findall(r"item(\d+)", prompt)[-1])


def things(count, answer=lambda i: ("red", "green", "blue")[i % 3], start=0):
    return [{"text": f"item{i} thing", "answer": answer(i)} for i in range(start, start + count)]


@pytest.mark.parametrize("metric", [None, lambda output, target: output.colour == target])
@pytest.mark.parametrize("hide", [False, True], ids=["in sight", "in a function"])
def test_output_that_cannot_be_parsed_is_wrong(colour_of, metric, hide):
    def respond(prompt):
        wrong = ["It is red.", '{"shade": 1}'][number(prompt) % 2]
        return wrong if number(prompt) % 10 else json.dumps({"colour": colour_of(prompt)})

    chain = ASK | ScriptedLLM(respond=respond) | PydanticOutputParser(pydantic_object=Colour)
    result = evaluate(RunnableLambda(chain.invoke) if hide else chain, things(100), metric=metric)

    assert (result.score, result.n, result.unparsed, result.errors) == (0.1, 100, 90, 0)


def test_a_failure_never_beats_an_answer_under_a_negative_metric():
    chain = RunnableLambda(lambda row: 1 / 0 if number(row["text"]) else 7)
    result = evaluate(chain, things(4, lambda i: 10 + i), metric=lambda out, t: -abs(out - t))

    assert result.scores == [-3] * 4


@pytest.mark.parametrize(
    ("failure", "count"),
    [
        (completion("", "length"), "cut_off"),
        (completion(None, refusal="No."), "rejected"),
        (completion("", "content_filter"), "rejected"),
        (error(400, "context_length_exceeded"), "rejected"),
        (completion(""), "unparsed"),
    ],
)
def test_a_prompt_gains_nothing_by_failing(server, colour_of, failure, count):
    def respond(prompt):
        if "Examples with" in prompt:
            return failure if number(prompt) >= 12 else colour_of(prompt)
        return "?" if number(prompt) < 6 else colour_of(prompt)

    server.respond = respond
    model = load_model("openai:m", base_url=server.url)
    findings = compare(things(60), model, examples=things(9, start=900), **RANDOM)
    vanilla, err = findings.results

    assert (vanilla.score, err.score, err.n, getattr(err, count)) == (0.9, 0.2, 60, 48)
    assert (findings.comparisons[0].verdict, findings.tables[0].winner) == ("worse", vanilla)


def test_a_prompt_that_fails_hundreds_of_times_in_a_row_is_still_scored_whole(colour_of):
    model = ScriptedLLM(respond=lambda p: 1 / 0 if "Examples with" in p else colour_of(p))
    findings = compare(things(100), model, formats="err,err-fixed", **RANDOM)

    assert [(one.n, one.score) for one in findings.results] == [(100, 1), (100, 0), (100, 0)]


def test_many_faults_of_the_service_name_no_winner(colour_of, tmp_path):
    def respond(prompt):
        if "Examples with" in prompt and number(prompt) % 2:
            raise ConnectionError("reset")
        return colour_of(prompt) if "Examples with" in prompt else "?"

    findings = compare(things(120), ScriptedLLM(respond=respond), out=tmp_path, **RANDOM)

    assert (findings.tables[0].winning, findings.comparisons[0].verdict) == (None, "inconclusive")
    for text in (str(findings), (tmp_path / "report.html").read_text()):
        assert "No verdict" in text
        assert not re.search("Use err|Keep vanilla|load_chain", text)


def test_a_repeated_ticket_counts_in_the_difference_and_widens_its_interval(colour_of):
    def respond(prompt):
        is_err = "Examples with" in prompt
        return (
            colour_of(prompt) if (number(prompt) > 0 if is_err else number(prompt) <= 75) else "?"
        )

    def run(rows):
        return compare(rows, ScriptedLLM(respond=respond), examples=things(9, start=900), **RANDOM)

    repeated, distinct = run(things(1) * 149 + things(101)), run(things(101))
    (gain,), (narrow,) = repeated.comparisons, distinct.comparisons

    assert [one.score for one in repeated.results] == [0.9, 0.4]
    assert (gain.difference, gain.verdict) == (pytest.approx(-0.5), "no detectable difference")
    assert gain.high - gain.low > narrow.high - narrow.low
    assert "Keep vanilla" in str(repeated)


@settings(max_examples=25)
@given(
    numbers=st.lists(st.integers(0, 14), min_size=8, max_size=30),
    salt=st.integers(0, 99),
    seeds=st.sampled_from([[0], [0, 1]]),
    metric=st.sampled_from([None, lambda answer, target: len(answer) - len(target)]),
)
def test_a_difference_is_always_that_of_the_scores(numbers, salt, seeds, metric):
    def respond(prompt):
        draw = zlib.crc32(f"{salt}{prompt}".encode()) % 25
        if draw < 2:
            raise [TimeoutError, ValueError][draw]
        return ["red", "green", "blue", "?"][draw % 4]

    rows, pool = [things(1, start=i)[0] for i in numbers], things(9, start=900)
    (table,) = compare(
        rows, ScriptedLLM(respond=respond), examples=pool, seeds=seeds, metric=metric
    ).tables
    scores = {one.variant: one.score for one in table.results}

    for one in table.comparisons + table.against_baseline:
        assert one.difference == pytest.approx(scores[one.variant] - scores[one.baseline])


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model | StrOutputParser()])
def test_a_reply_cut_off_in_its_working_is_not_read_as_its_last_number(server, wrap):
    def respond(prompt):
        is_stated = "Examples with" not in prompt
        opening = "The answer is {}.\nLet me check: 4" if is_stated else "So far we have {}"
        return completion(opening.format(200 + number(prompt)), "length")

    server.respond = respond
    model = load_model("openai:m", base_url=server.url)
    findings = compare(things(20, lambda i: 200 + i), wrap(model), **RANDOM)

    assert [(one.score, one.cut_off, one.unparsed) for one in findings.results] == [
        (1, 0, 0),
        (0, 20, 0),
    ]
    assert "Raise the limit with --max-tokens" in str(findings)


def test_a_cut_off_inside_a_users_function_is_seen(server):
    server.respond = lambda prompt: completion(f"So far we have {200 + number(prompt)}", "length")
    inner = ASK | load_model("openai:m", base_url=server.url) | StrOutputParser()
    result = evaluate(RunnableLambda(lambda row: inner.invoke(row)), things(5, lambda i: 200 + i))

    assert (result.score, result.cut_off) == (0, 5)


@pytest.mark.parametrize("prefix", PROVIDERS)
def test_each_providers_endings_and_faults_are_counted_alike(
    prefix, colour_of, monkeypatch, tmp_path
):
    with PROVIDERS[prefix]() as server:
        server.isolate(monkeypatch)
        endings = [Reply("", "length"), server.fault("too long"), server.fault("broken")]
        server.respond = lambda p: endings[number(p)] if number(p) < 3 else colour_of(p)
        options = {"model_options": server.options, "formats": "vanilla", **RANDOM}

        def run():
            findings = compare(
                things(12), server.spec, examples=things(9, start=900), out=tmp_path, **options
            )
            return findings.results[0]

        first = run()
        server.respond, before = colour_of, len(server.requests)
        assert (first.cut_off, first.rejected, first.errors, first.score) == (1, 1, 1, 9 / 11)
        assert (run().score, len(server.requests) - before) == (1, 3)


class TestKindOfAnswer:
    def test_every_label_is_listed(self):
        labels = [f"intent {a}{b}" for a in "abcdefg" for b in "abcdefghijk"]
        rows = things(308, lambda i: labels[i % 77])
        model = ScriptedLLM(respond=lambda p: one if (one := labels[number(p) % 77]) in p else "?")

        assert compare(rows, model, limit=30, **RANDOM).results[0].score == 1

    @pytest.mark.parametrize(
        "targets",
        [
            ["joy", "anger"] * 10 + ["pride"],
            ["joy", "anger", "x" * 61] * 10,
            [f"topic {zlib.crc32(bytes(i)) % 77} of many" for i in range(100)],
            ["getWeather", "setAlarm"] * 10,
        ],
    )
    def test_a_closed_set_stays_a_set_of_labels(self, targets):
        chain = RunnableLambda(lambda row: f"**{targets[number(row['text'])]}**")

        assert evaluate(chain, things(len(targets), targets.__getitem__)).score == 1

    def test_the_pool_has_a_say_even_where_no_prompt_uses_it(self):
        chain = RunnableLambda(lambda row: "The colour is **red**.")

        assert evaluate(chain, things(3), examples=things(30, start=3)).score == 1 / 3

    def test_a_rating_is_read_on_its_scale(self):
        chain = RunnableLambda(lambda row: f"{number(row['text']) % 11}/10")

        assert evaluate(chain, things(33, lambda i: i % 11)).score == 1

    def test_code_loses_its_fence_and_keeps_its_case(self):
        rows = things(8, lambda i: f"ls -{'rR'[i % 2]} /srv/{i // 4}")

        assert evaluate(RunnableLambda(lambda row: "```sh\nls -r /srv/0\n```"), rows).score == 2 / 8

    def test_the_column_with_few_values_is_the_answer(self):
        rows = [{"team": row["answer"], "ticket": row["text"]} for row in things(30)]

        assert load_task(rows).labels == ("blue", "green", "red")

    def test_unclear_columns_are_asked_about(self):
        rows = [{"team": f"t{i % 7}", "ticket": f"item{i} thing"} for i in range(10)]
        with pytest.raises(InputError, match="--input and --target"):
            load_task(rows)


class TestMetricFunction:
    def test_it_changes_the_scoring_and_nothing_else(self, colour_of, tmp_path):
        def run(name, **options):
            model = ScriptedLLM(respond=lambda p: f"The label is {colour_of(p).title()}.")
            result = compare(things(12), model, out=tmp_path / name, **RANDOM, **options).results[0]
            return result.score, sorted(model.seen), (tmp_path / name / result.recipe).read_text()

        own = run("own", metric=lambda output, target: output == target)
        assert own == run("default")
        assert own[0] == 1

    def test_failing_never_beats_answering_under_a_score_below_zero(self):
        rows = things(30, lambda i: 100 + 7 * i)

        def error(respond):
            chain = RunnableLambda(lambda row: respond(number(row["text"])))
            return evaluate(chain, rows, metric=lambda answer, target: -abs(answer - target)).score

        silent, rarely = error(lambda i: "dunno"), error(lambda i: "dunno" if i else "100")
        assert silent < rarely < error(lambda i: "200") < error(lambda i: str(101 + 7 * i)) == -1

    def test_no_answer_is_not_the_right_one(self):
        chain = RunnableLambda(lambda row: "no idea")
        assert evaluate(chain, things(12), metric=lambda one, target: one in target).score == 0

    @pytest.mark.parametrize(
        "answer", [lambda i: i % 3, lambda i: 3 * i, lambda i: i % 2 == 0, lambda i: i + 0.5]
    )
    @pytest.mark.parametrize("shown", [lambda value: value, "The answer is {}.".format])
    def test_it_gets_targets_and_answers_in_their_own_type(self, answer, shown):
        def same(output, target):
            return output == target and type(output) is type(target) is type(answer(1))

        chain = RunnableLambda(lambda row: shown(answer(number(row["text"]))))
        assert evaluate(chain, things(24, answer), metric=same).score == 1

    def test_its_error_names_it_and_the_item(self):
        def runs_the_sql(output, target):
            return sqlite3.connect(":memory:").execute(output)

        with pytest.raises(InputError, match=r"runs_the_sql raised OperationalError.*item0 thing"):
            evaluate(RunnableLambda(lambda row: "red"), things(6), metric=runs_the_sql)

    def test_a_metric_class_is_named_too(self):
        class Executes(Metric):
            name = "executes"

            def statistics(self, predictions):
                raise sqlite3.OperationalError("no such table")

        with pytest.raises(InputError, match=r"executes raised OperationalError"):
            evaluate(RunnableLambda(lambda row: "red"), things(6), metric=Executes())


def test_a_run_that_dies_leaves_the_earlier_recipes_and_results(sheet, server, ensprompt, tmp_path):
    command = ["compare", sheet, "--model", "openai:m", "--base-url", server.url, "--limit", 4]
    command += ["--out", out := tmp_path / "run", "--json"]
    good = ensprompt(*command).stdout
    recipes = {path: path.read_bytes() for path in out.glob("recipes/*/*")}
    server.respond = lambda prompt: error(401)

    assert ensprompt(*command, "-k", 1, "--instruction", "Oops").returncode == 1
    assert {path: path.read_bytes() for path in recipes} == recipes
    assert ensprompt("report", out, "--json").stdout == good


def test_a_run_that_dies_before_the_users_own_steps_scores_nothing_without_them(server, tmp_path):
    server.respond = lambda prompt: error(401) if server.requests[3:] else "red"
    chain = ASK | load_model("openai:m", base_url=server.url) | (lambda message: "green")
    with pytest.raises(ModelUnavailableError):
        evaluate(chain, things(9), out=tmp_path, concurrency=1)

    assert load_findings(tmp_path).results[0].n == 0


def test_too_many_variants_are_refused_with_the_default_selectors():
    study = Study.of(
        tasks=[{"data": things(9)}], models=[{"model": ScriptedChat()}], seeds=range(3000)
    )
    with pytest.raises(InputError, match="12,000 variants"):
        run_study(study)


def test_a_chain_that_was_scored_on_half_an_emoji_finishes(tmp_path, server):
    lines = [json.dumps(row | {"text": row["text"] + " \ud83d"}) for row in things(12)]
    (tmp_path / "cut.jsonl").write_text("\n".join(lines))
    model = load_model("openai:m", base_url=server.url)
    findings = compare(tmp_path / "cut.jsonl", model, out=tmp_path / "run")

    assert [(one.n, one.rejected) for one in findings.results] == [(12, 0)] * 5


def test_no_heading_names_a_label():
    def nouns(rows):
        model = ScriptedLLM(respond=lambda prompt: "?")
        compare(rows, model, formats="err-fixed", **RANDOM)
        return set(re.findall(r"similar (\w+):", "".join(model.seen)))

    usual = sorted(nouns(things(12)))
    assert nouns(things(12, lambda i: usual[i % 2])).isdisjoint(usual)


def test_the_apps_chain_reads_a_cut_off_as_the_evaluator_does(server):
    server.respond = lambda prompt: completion("So far we have 205", "length")
    task = load_task(things(20, lambda i: 200 + i))
    chain = few_shot_chain(
        task.prompt(), load_model("openai:m", base_url=server.url), kind="number"
    )

    assert chain.invoke("item5") is None
    assert evaluate(chain, task).cut_off == 20


@pytest.mark.parametrize(
    ("reply", "wrap", "cut_off"),
    [
        ("First we take {} and", lambda ask: ask | StrOutputParser() | str.lower, 20),
        (
            "First we take {}",
            lambda ask: RunnablePassthrough.assign(colour=ask | StrOutputParser()),
            20,
        ),
        ("First we take {} and", lambda ask: ask | StrOutputParser() | "<p>{}</p>".format, 20),
        ('{{"colour": {}', lambda ask: ask | JsonOutputParser(), 20),
        ("{}\nNext, we", lambda ask: ask | (lambda reply: reply.text.split()[0]), 0),
    ],
)
def test_a_cut_off_counts_after_the_users_steps_if_it_reaches_the_answer(
    reply, wrap, cut_off, server
):
    server.respond = lambda prompt: completion(reply.format(200 + number(prompt)), "length")
    ask = PromptTemplate.from_template("{text}") | load_model("openai:m", base_url=server.url)

    result = evaluate(wrap(ask), things(20, lambda i: 200 + i))

    assert (result.cut_off, result.score) == (cut_off, 1 - cut_off / 20)


@pytest.mark.parametrize("odd", [{}, {"team": "x", "why": "y"}, {"colour": ["red", "blue"]}])
def test_one_odd_output_is_one_wrong_answer(odd, colour_of):
    answer = make_dataclass("Answer", ["colour"])
    chain = RunnableLambda(
        lambda row: answer(colour_of(row["text"])) if number(row["text"]) else odd
    )

    result = evaluate(chain, things(30))

    assert (result.score, result.unparsed) == (29 / 30, 1)
