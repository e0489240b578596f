"""Objects, label sets, tool calls, options and ratings, from file to prompt to score to recipe."""

import csv
import json
import random
import re
import uuid
from dataclasses import astuple

import pandas as pd
import pytest
from fake_models import ScriptedChat, ScriptedLLM
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnableLambda
from langsmith.schemas import Example
from pydantic import BaseModel

from ensprompt_chains import BM25ExampleSelector, InputError, load_chain
from evaluators import compare, evaluate, load_findings, load_task

SETS = [["anger", "fear"], ["joy"], ["fear", "joy"], ["anger"], ["love"], ["joy", "love"]]
OBJECTS = [{"city": "Zürich", "days": 3, "metric": True}, {}, {"days": 1, "unit": None}]
ONE_VARIANT = {"formats": "vanilla", "selectors": "bm25", "k": 2}


def table(targets, column="target", size=24):
    return [{"text": f"item{i}", column: targets[i % len(targets)]} for i in range(size)]


def number_in(prompt):
    return int(re.findall(r"item(\d+)", str(prompt))[-1])


def replying(replies):
    return ScriptedLLM(respond=lambda prompt: replies[number_in(prompt) % len(replies)])


def returning(outputs):
    return RunnableLambda(lambda inputs: outputs[number_in(inputs) % len(outputs)])


def result_of(rows, model, **options):
    return compare(rows, model, examples=rows, **ONE_VARIANT, **options).results[0]


def first_prompt(task):
    return task.prompt("vanilla", "bm25", k=len(task.pool) - 1).format(**task.items[0].inputs)


def shipped(rows, model, folder):
    return load_chain(folder / result_of(rows, model, out=folder).recipe, model)


def write(rows, path):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\r\n\r\n" for row in rows)
        else:
            cells = [[v if isinstance(v, str) else json.dumps(v) for v in r.values()] for r in rows]
            csv.writer(file).writerows([rows[0], [], *cells])
    return path


@pytest.fixture(params=["memory", "a.jsonl", "a.csv", "frame"])
def saved(request, tmp_path):
    in_memory = {"memory": list, "frame": pd.DataFrame}.get(request.param)
    return in_memory or (lambda rows: write(rows, tmp_path / request.param))


@pytest.mark.parametrize(
    ("column", "targets", "kind"),
    [
        *(("label", list(map(one.join, SETS)), "label_set") for one in (";", ", ", " | ")),
        ("target", SETS, "label_set"),
        ("label", ["food, drink", "travel", "rent"], "label"),
        ("label", ["Food, drink", "Travel, hotels"], "label"),
        ("label", ["anger, fear", "joy, love"], "label_set"),
        ("label", ["food, drink;rent", "rent", "food, drink"], "label_set"),
        ("label", ["Paris, France", "Lyon, France", "Rome, Italy"], "label"),
        ("label", ["1,250", "250", "1"], "number"),
        ("answers", [["NYC", "New York"], ["Rome"]], "label"),
        ("target", OBJECTS, "object"),
        ("target", list(map(json.dumps, OBJECTS)), "object"),
        ("target", [[{"name": "Ada"}], []], "object"),
        ("target", [[{"name": "f", "args": {}}], []], "tool_calls"),
        ("label", [1, 2, 3, 4, 5], "rating"),
        ("stars", [0.5, 4, 2.5], "rating"),
        ("label", [0, 1, 2], "label"),
    ],
)
def test_the_kind_is_inferred_and_shown(saved, column, targets, kind):
    task = load_task(saved(table(targets, column)))
    assert task.kind == kind
    assert f"Answer: {column}, read as {kind}" in task.notes[0]


def test_unclear_lists_are_asked_about():
    with pytest.raises(InputError, match=r"--kind label_set if .* --kind text if any one is right"):
        load_task(table([["NYC", "New York"], ["Rome", "Roma"]]))
    long_form = [{"text": f"item{i}", "label": one} for i in range(9) for one in SETS[i % 2 * 2]]
    with pytest.raises(InputError, match="several rows, with different labels"):
        load_task(long_form)
    assert evaluate(returning(["fear, anger", "joy;fear"]), long_form, kind="label_set").score == 1


@pytest.mark.parametrize("spell", [list, ", ".join, ";".join])
def test_a_label_set_is_right_in_any_order_and_wrong_with_one_more(saved, spell):
    rows = saved(table(list(map(spell, SETS))))
    assert result_of(rows, replying([", ".join(one[::-1]) for one in SETS])).score == 1
    padded = result_of(rows, replying([", ".join([*one, "pride"]) for one in SETS]))
    assert padded.score == 0
    assert padded.other_scores["micro_f1"] == pytest.approx(2 * 9 / (9 + 15))


@pytest.mark.parametrize("targets", [["anger, fear"], ["Anger, Fear", "Joy, Love"]])
def test_an_added_label_is_wrong_even_if_the_sets_never_vary(targets):
    assert evaluate(returning(targets), table(targets)).score == 1
    assert evaluate(returning([f"{one}, pride" for one in targets]), table(targets)).score == 0


def test_set_f1_is_scikit_learns():
    metrics = pytest.importorskip("sklearn.metrics")
    rng, labels = random.Random(0), ["anger", "fear", "joy", "love"]
    targets, answers = ([rng.sample(labels, rng.randrange(4)) for _ in range(60)] for _ in "ta")
    marks = [[[label in one for label in labels] for one in sets] for sets in (targets, answers)]
    result = evaluate(returning(answers), table(targets, "labels", 60))
    assert result.score == pytest.approx(metrics.accuracy_score(*marks))
    for average in ("micro", "macro"):
        expected = metrics.f1_score(*marks, average=average)
        assert result.other_scores[f"{average}_f1"] == pytest.approx(expected)


def test_objects_are_shown_and_scored_as_json(saved):
    rows = saved(table(OBJECTS))
    task = load_task(rows, examples=rows)
    assert 'Target: {"city": "Zürich", "days": 3, "metric": true}\n' in first_prompt(task)
    assert 'Target: {"days": 1, "unit": null}\n' in first_prompt(task)
    assert "{city?: string, days?: integer, metric?: boolean, unit?: any}" in task.notes[0]
    fenced = [f"```json\n{json.dumps(one, indent=1, sort_keys=True)}\n```" for one in OBJECTS]
    assert result_of(rows, replying(fenced)).score == 1
    assert evaluate(returning(fenced), task).score == evaluate(returning(OBJECTS), task).score == 1


def test_fields_earn_partial_credit_and_invalid_output_none(tmp_path):
    replies = ['{"city": "Bern", "days": 3, "metric": true}', "{}", '{"days": "1"}']
    findings = compare(
        table(OBJECTS), replying(replies), examples=table(OBJECTS), out=tmp_path, **ONE_VARIANT
    )
    (result,) = findings.results
    assert (result.score, result.unparsed) == (pytest.approx(1 / 3), 8)
    assert result.other_scores["field_f1"] == pytest.approx(2 * 2 / (3 + 4))
    assert [astuple(one) for one in result.by_field] == [
        ("days", 16, 1, 0.5, pytest.approx(2 / 3)),
        ("city", 8, 0, 0, 0),
        ("metric", 8, 1, 1, 1),
    ]
    assert re.search(r"\ndays +16 +100\.0 +50\.0 +66\.7", str(findings))
    assert re.search(r"<td>days<td[^>]*>16.*66\.7", (tmp_path / "report.html").read_text())


class Forecast(BaseModel):
    city: str | None = None
    days: int | None = None
    metric: bool | None = None
    unit: str | None = None


def test_the_schema_is_kept_in_the_recipe(tmp_path):
    model = replying(list(map(json.dumps, OBJECTS)))
    assert shipped(table(OBJECTS), model, tmp_path).invoke({"text": "item0"}) == OBJECTS[0]
    assert load_task(table(OBJECTS), schema=Forecast).recipe.json_schema["title"] == "Forecast"
    with pytest.raises(InputError, match=r'\{"days": "x"\} does not fit the schema'):
        load_task(table([{"days": "x"}]), schema=Forecast)
    with pytest.raises(InputError, match="`schema` does not apply"):
        load_task(table(["a", "b"]), schema=Forecast, kind="label")


def test_structured_output_is_scored_as_its_fields():
    model = replying(list(map(json.dumps, OBJECTS))) | RunnableLambda(Forecast.model_validate_json)
    assert result_of(table(OBJECTS), model).score == 1


CALLS = [[{"name": "forecast", "args": OBJECTS[0]}], [{"name": "clock", "args": {}}], "Hello!"]


class ToolCaller(ScriptedChat):
    def _generate(self, messages, *args, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self.respond(messages))])


@pytest.mark.parametrize("remark", ["", "Let me look that up."])
def test_tool_calls_are_scored_by_name_and_arguments(saved, remark, tmp_path):
    def log(i, reply):
        calls = [] if isinstance(reply, str) else reply
        functions = [{"name": one["name"], "arguments": json.dumps(one["args"])} for one in calls]
        turn = {"role": "assistant", "content": None if calls else reply}
        turn["tool_calls"] = [{"id": "1", "type": "function", "function": f} for f in functions]
        return {"messages": [{"role": "user", "content": f"item{i}"}, turn]}

    def caller(replies):
        def respond(messages):
            reply = replies[number_in(messages[-1].text) % 3]
            if isinstance(reply, str):
                return AIMessage(reply)
            return AIMessage(remark, tool_calls=[one | {"id": "x"} for one in reply])

        return ToolCaller(respond=respond).bind(tools=["forecast", "clock"])

    rows, folder = saved([log(i, CALLS[i % 3]) for i in range(12)]), tmp_path / "run"
    assert result_of(rows, caller(CALLS)).score == 1
    assert result_of(rows, caller(CALLS), metric=lambda calls, target: len(calls)).score == 2 / 3
    wrong = [[{"name": "forecast", "args": {"days": 3}}], CALLS[1], CALLS[1]]
    assert result_of(rows, caller(wrong), out=folder).score == pytest.approx(1 / 3)
    assert load_findings(folder).results[0].score == pytest.approx(1 / 3)


def questions(answers, options=("oak", "elm", "ash")):
    return [
        {"question": f"item{i}", "choices": options, "answer": answers[i % 3]} for i in range(12)
    ]


@pytest.mark.parametrize(
    "answers", [[0, 1, 2], [1, 2, 3], "ABC", ["(a)", "(b)", "(c)"], ["oak", "Elm", "ash"]]
)
def test_options_are_lettered_and_named_in_any_way(saved, answers):
    rows = saved(questions(answers))
    task = load_task(rows, examples=rows)
    assert "Question: item1\nChoices:\nA. oak\nB. elm\nC. ash\nAnswer: B\n" in first_prompt(task)
    assert result_of(rows, replying(["A", "elm", "The answer is (c)."])).score == 1
    assert evaluate(returning(["oak", "oak", "A"]), rows).score == pytest.approx(1 / 3)


def test_an_index_counts_from_zero_unless_it_cannot():
    assert evaluate(returning(["elm"]), questions([1, 1, 1], ["oak", "elm"])).score == 1


def test_the_loaded_chain_reads_each_inputs_options(tmp_path):
    model = replying(["elm"])
    chain = shipped(questions([0, 1, 2]), model, tmp_path)
    asked = [{"question": "item99", "choices": one} for one in (["elm", "yew"], ["fir", "elm"])]
    assert chain.batch(asked) == ["A", "B"]
    assert any(one.endswith("Choices:\nA. fir\nB. elm\nAnswer:") for one in model.seen)


def test_answers_that_name_no_option_or_two_are_refused():
    with pytest.raises(InputError, match="'yew' names none of the choices"):
        load_task(questions(["oak", "elm", "yew"]))
    with pytest.raises(InputError, match="an option's text or an index from 0"):
        load_task(questions([0, 1, 2], ["2", "1", "0"]))


def test_any_accepted_answer_is_right(saved, tmp_path):
    listed = [{"text": f"item{i}", "answers": [f"NYC{i}", f"New York {i}"]} for i in range(12)]
    repeated = [{"text": row["text"], "answer": one} for row in listed for one in row["answers"]]
    for rows in (listed, repeated):
        for spelling, score in [("NYC{}", 1), ("new york {}.", 1), ("Boston {}", 0)]:
            model = replying([spelling.format(i) for i in range(12)])
            assert result_of(saved(rows), model).score == score
    exact = returning([f"NYC{i}" for i in range(12)])
    assert evaluate(exact, repeated, metric=lambda answer, target: answer == target).score == 1
    assert evaluate(exact, listed, metric=lambda answer, targets: answer in targets).score == 1


def test_ratings_have_their_mean_absolute_error(saved):
    rows = saved(table([1, 2, 3, 4, 5], "stars", 20))
    result = result_of(rows, replying(["1/5", "I rate it 4.", "3", "no idea", "4 stars"]))
    assert result.score == pytest.approx(2 / 5)
    assert result.other_scores["mae"] == pytest.approx((0 + 2 + 0 + 3 + 1) / 5)


@pytest.mark.parametrize("metric", ["mae", "field_f1", "macro_f1", "os:getcwd"])
def test_a_metric_that_cannot_apply_fails_before_any_call(metric):
    model = replying(["x"])
    with pytest.raises(InputError, match=metric):
        compare(table(["x", "y"]), model, kind="text", metric=["accuracy", metric])
    assert not model.seen


def test_a_lower_error_is_better():
    model = ScriptedLLM(
        respond=lambda prompt: str(number_in(prompt) % 5 + 1) if "Examples with" in prompt else "1"
    )
    findings = compare(table([1, 2, 3, 4, 5], size=120), model, selectors="bm25", metric="mae")
    assert findings.comparisons[0].verdict == "better"
    assert findings.tables[0].winner.format == "err"


def chat(i, *before):
    turns = [*before, ("user", f"item{i}"), ("assistant", ["yes", "no"][i % 2])]
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


def test_chat_logs_load_with_no_options(saved):
    rows = saved([chat(i, ("system", "Is it even?")) for i in range(8)])
    prompt = first_prompt(load_task(rows, examples=rows))
    assert prompt.startswith("Is it even?\n\nInput: item")
    assert prompt.endswith("Input: item0\nOutput:")
    assert result_of(rows, replying(["yes", "no"])).score == 1


def test_earlier_turns_and_system_prompts_that_differ_are_inputs():
    rows = [chat(i, ("system", f"s{i}"), ("user", "Hi"), ("assistant", "Hello")) for i in range(8)]
    ending = "System: s0\nHistory:\n(user) Hi\n(assistant) Hello\nInput: item0\nOutput:"
    assert first_prompt(load_task(rows, examples=rows)).endswith(ending)


def test_a_log_fills_the_users_own_prompt():
    prompt = FewShotPromptTemplate(
        examples=[{"q": "item100", "a": "yes"}],
        example_prompt=PromptTemplate.from_template("{q} {a}"),
        suffix="{q}",
    )
    findings = compare(list(map(chat, range(8))), replying(["yes", "no"]), prompt=prompt)
    assert [one.score for one in findings.results] == [1, 1]


def test_langsmith_examples_give_the_task_of_a_flat_file(saved):
    flat = [{"question": f"item{i}", "context": "c", "team": "ab"[i % 2] * 3} for i in range(8)]
    expected = load_task(flat, inputs=["question", "context"], target="team")
    nested = [
        {"inputs": {"question": q, "context": c}, "outputs": {"team": team}, "metadata": {"v": 1}}
        for q, c, team in map(dict.values, flat)
    ]
    names = ["input_question", "input_context", "output_team"]
    columns = [dict(zip(names, row.values(), strict=True)) for row in flat]
    for data in (lambda: saved(nested), lambda: saved(columns)):
        task = load_task(data())
        assert (task.items, first_prompt(task)) == (expected.items, first_prompt(expected))
    assert load_task(Example(id=uuid.uuid4(), **one) for one in nested).items == expected.items


def test_several_langsmith_outputs_are_one_object(saved):
    rows = saved([{"inputs": {"text": f"item{i}"}, "outputs": OBJECTS[i % 3]} for i in range(9)])
    assert evaluate(returning(OBJECTS), rows).score == 1


def test_nested_columns_by_dotted_name(saved):
    rows = [{"q": {"text": f"item{i}"}, "answers": {"text": ["ab", "cd"]}} for i in range(8)]
    options = {"inputs": "q.text", "target": "answers.text"}
    assert result_of(saved(rows), replying(["cd"]), **options).score == 1


def test_a_dataset_with_label_lists_and_nested_columns():
    datasets = pytest.importorskip("datasets")
    names = datasets.Sequence(datasets.ClassLabel(names=["anger", "fear"]))
    rows = [{"q": {"text": f"item{i}"}, "labels": [[0, 1], [1]][i % 2]} for i in range(8)]
    data = datasets.Dataset.from_list(rows).cast_column("labels", names)
    assert evaluate(returning(["fear, anger", "fear"]), data, inputs="q.text").score == 1


def test_the_first_metric_decides_and_the_others_are_shown(rows, likes_headings, tmp_path):
    def is_red(answer, target):
        return answer == "red"

    options = {"selectors": "bm25", "out": tmp_path}
    findings = compare(rows, likes_headings, metric=[is_red, "accuracy"], **options)
    assert findings.comparisons[0].verdict == "worse"
    assert findings.results[1].other_scores["accuracy"] == 1
    findings = compare(rows, likes_headings, metric=["accuracy", is_red], **options)
    assert findings.comparisons[0].verdict == "better"
    assert "is_red" in str(findings)
    assert load_findings(tmp_path).results[0].other_scores["is_red"] == 1


def test_a_function_can_ask_for_the_inputs_and_the_raw_reply():
    seen = []

    def metric(answer, target, *, raw, inputs):
        seen.append((answer, target, inputs, raw))
        return 1

    reply = "<think>Hm.</think>Fear, anger"
    result_of(table(SETS), replying([reply]), metric=metric)
    assert (["anger", "fear"], ["joy"], {"text": "item1"}, reply) in seen


@pytest.fixture
def own_metric(tmp_path, monkeypatch, server, colour_of):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    server.respond = colour_of
    name = f"metric_{uuid.uuid4().hex}"
    code = "open('ran', 'w').close()\ndef half(answer, target): return (answer == target) / 2"
    (tmp_path / f"{name}.py").write_text(code)
    return name


@pytest.mark.parametrize("suffix", ["", ".py"])
def test_metrics_on_the_command_line(ensprompt, sheet, server, own_metric, suffix):
    model = ["--model", "openai:m", "--base-url", server.url]
    metrics = ["--metric", f"{own_metric}{suffix}:half", "--metric", "accuracy"]
    done = ensprompt("compare", sheet, *model, *metrics, "--limit", 6, "--json", "--out", "run")
    for printed in (done, ensprompt("report", "run", *metrics, "--json")):
        result = json.loads(printed.stdout)["results"][0]
        assert (result["score"], result["other_scores"]["accuracy"]) == (0.5, 1)


def test_a_study_runs_code_only_if_it_is_allowed(ensprompt, sheet, server, own_metric, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(
        f'[[tasks]]\ndata = "{sheet.name}"\nlimit = 6\nmetric = ["{own_metric}.py:half"]\n'
    )
    command = ["run", study, "--model", "openai:m", "--base-url", server.url, "--json"]
    assert "--allow-code" in ensprompt(*command).stderr
    assert not (tmp_path / "ran").exists()
    assert json.loads(ensprompt(*command, "--allow-code").stdout)["results"][0]["score"] == 0.5


@pytest.mark.parametrize(
    "row",
    [
        lambda i: {"sql": f"SELECT {i} FROM t", "question": f"What is number {i}?"},
        lambda i: {"price": 3 * i, "description": f"Item {i}"},
        lambda i: {"price": f"${i}.50", "listing": f"A blue chair, model {i}"},
        lambda i: {"slots": {"n": i}, "said": f"A table for {i}"},
    ],
)
def test_a_second_column_that_looks_like_the_input_is_not_taken_for_the_answer(row):
    with pytest.raises(InputError, match="--input and --target"):
        load_task([row(i) for i in range(12)])


def test_a_second_column_of_code_or_labels_is_the_answer_whatever_its_name():
    queries = [{"question": f"Number {i}?", "query": f"SELECT {i} FROM t"} for i in range(12)]

    assert load_task(queries).answer_column == "query"
    assert load_task(table(["web", "phone"], "source")).answer_column == "source"


@pytest.mark.parametrize("name", ["ticket.text", "ticket_text"])
def test_a_chain_gets_a_dotted_column_under_its_name_and_as_a_recipe_spells_it(name):
    rows = [{"ticket": {"text": f"item{i}"}, "team": "ab"[i % 2] * 2} for i in range(6)]
    chain = RunnableLambda(lambda inputs: "ab"[number_in(inputs[name]) % 2] * 2)

    assert evaluate(chain, rows, inputs="ticket.text", target="team").score == 1


def test_a_selector_over_nested_rows_cannot_hand_an_item_its_own_answer():
    rows = [{"ticket": {"text": f"item{i}"}, "answer": f"reply {i}"} for i in range(6)]
    selector = BM25ExampleSelector(rows, k=1, input_keys=["ticket.text"])
    chain = RunnableLambda(lambda inputs: selector.select_examples(inputs)[0]["answer"])

    assert evaluate(chain, rows, inputs="ticket.text", target="answer").score == 0


@pytest.mark.parametrize(
    "targets",
    [
        [{"name": "resize", "parameters": {"width": 3}, "priority": n} for n in (1, 2)],
        [[{"type": "model", "value": name}] for name in ("Golf", "Polo")],
    ],
)
def test_objects_that_resemble_calls_or_messages_keep_all_their_fields(targets):
    task = load_task(table(targets))

    assert task.kind == "object"
    assert [json.loads(item.target) for item in task.items[:2]] == targets


def test_a_tag_for_each_word_is_not_taken_for_a_set():
    with pytest.raises(InputError, match="--kind object if their order counts"):
        load_task(table([["O", "B-LOC", "O"], ["B-PER", "O", "O"]], "tags"))


def test_a_number_may_have_words_among_its_accepted_answers():
    rows = [{"text": f"item{i}", "answers": [f"19{i}0", f"era {'abcd'[i]}"]} for i in range(4)]

    assert evaluate(returning(["1900", "era b", "1999", "era d"]), rows).scores == [1, 1, 0, 1]


def test_an_empty_cell_is_the_empty_label_set(tmp_path):
    (path := tmp_path / "moods.csv").write_text("text,labels\nitem0,joy; fear\nitem1,\nitem2,joy\n")

    result = evaluate(returning([["fear", "joy"], [], []]), path, kind="label_set")

    assert result.scores == [1, 1, 0]


def test_an_option_may_be_an_index_as_pandas_writes_it():
    rows = [{"text": f"item{i}", "choices": ["oak", "elm"], "answer": f"{i}.0"} for i in (0, 1)]

    assert [item.target for item in load_task(rows).items] == ["A", "B"]


@pytest.mark.parametrize(
    ("own", "target", "shown"),
    [
        ("joy, love", ["anger", "fear"], "anger, fear"),
        ("joy|love", ["anger", "fear"], "anger|fear"),
        ('["joy"]', ["anger", "fear"], '["anger", "fear"]'),
        ('[{"name": "f", "args": {}}]', [{"name": "g", "args": {}}], '[{"name": "g", "args": {}}]'),
    ],
)
def test_new_examples_are_written_as_those_of_the_users_prompt(own, target, shown):
    prompt = FewShotPromptTemplate(
        examples=[{"text": "mine", "labels": own}],
        example_prompt=PromptTemplate.from_template("{text}: {labels}"),
        suffix="{text}:",
    )
    task = load_task(table([target], "labels", size=3), prompt=prompt)

    assert f"item1: {shown}\n" in first_prompt(task)


def test_several_outputs_in_langsmiths_csv_get_their_types_back(tmp_path):
    class Parcel(BaseModel):
        code: str
        count: str
        paid: bool

    lines = [
        "input_text,output_code,output_count,output_paid",
        "item0,007,3,True",
        "item1,12,4,false",
    ]
    (path := tmp_path / "export.csv").write_text("\n".join(lines))

    inferred, given = (load_task(path, schema=one).items[1].target for one in (None, Parcel))

    assert json.loads(inferred) == {"code": "12", "count": 4, "paid": False}
    assert json.loads(given) == {"code": "12", "count": "4", "paid": False}
