"""One runner: any Runnable is a model, and every entry point reads, scores and stores alike."""

import asyncio
import json
from datetime import date
from pathlib import Path

import pytest
from fake_models import ScriptedChat, ScriptedLLM
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    MessagesPlaceholder,
    PromptTemplate,
)
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from scripted_server import completion

from ensprompt_chains import few_shot_chain, load_chain, load_model, load_recipe
from evaluators import aevaluate, compare, evaluate, load_findings, load_task

SMALL = {"selectors": "random", "limit": 6}
ASK = PromptTemplate.from_template("What is {text}?")


class Colour(BaseModel):
    reason: str
    colour: str


@pytest.fixture
def hosted(server, colour_of):
    """A model that is always right: in text, as JSON or as a tool call, as it is asked."""

    def respond(prompt):
        request, colour = server.requests[0], colour_of(prompt)
        fields = json.dumps({"reason": "It is not red.", "colour": colour})
        if "tools" not in request:
            return fields if "response_format" in request else f"It is {colour}."
        call = {"id": "1", "type": "function", "function": {"name": "Colour", "arguments": fields}}
        return completion(None, "tool_calls", tool_calls=[call])

    server.respond = respond
    return load_model("openai:m", base_url=server.url)


def async_only(function):
    async def call(value):
        return function(value)

    return RunnableLambda(call)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model | StrOutputParser(),
        lambda model: RunnableLambda(lambda prompt: prompt.to_string() + "!") | model,
        lambda model: model | (lambda message: message.content),
        lambda model: model | async_only(lambda message: message.content),
        lambda model: model.with_retry().with_fallbacks([model]),
        lambda model: model.configurable_fields(temperature=ConfigurableField("heat")),
        lambda model: model.bind_tools([Colour]),
        lambda model: model.with_structured_output(Colour),
        lambda model: model.with_structured_output(Colour, method="function_calling"),
    ],
)
def test_any_runnable_around_a_model_is_compared_and_resumes(rows, hosted, server, wrap, tmp_path):
    first, again = (compare(rows, wrap(hosted), out=tmp_path, **SMALL) for _ in range(2))

    assert [one.score for one in first.results] == [1, 1]
    assert again.to_dict() == load_findings(tmp_path).to_dict() == first.to_dict()
    assert len(server.requests) == 12


def test_an_async_only_model_is_compared(rows, colour_of):
    model = async_only(lambda prompt: colour_of(prompt.to_string()))

    assert [one.score for one in compare(rows, model, **SMALL).results] == [1, 1]


def test_an_async_only_chain_is_evaluated_from_sync_code_even_inside_a_loop(rows, colour_of):
    chain = async_only(lambda inputs: colour_of(inputs["text"]))

    async def in_a_notebook():
        return evaluate(chain, rows)

    assert evaluate(chain, rows).score == asyncio.run(in_a_notebook()).score == 1


def test_aevaluate_awaits_the_chain_on_the_callers_loop(rows, colour_of):
    loops = set()

    def answer(inputs):
        loops.add(asyncio.get_running_loop())
        return colour_of(inputs["text"])

    async def main():
        return await aevaluate(async_only(answer), rows), asyncio.get_running_loop()

    result, loop = asyncio.run(main())
    assert (result.score, loops) == (1, {loop})


def test_a_cancelled_aevaluate_stops_calling(rows):
    calls = []

    async def slow(inputs):
        calls.append(inputs)
        await asyncio.sleep(0.05)
        return "red"

    async def main():
        running = asyncio.create_task(aevaluate(RunnableLambda(slow), rows, concurrency=2))
        while not calls:
            await asyncio.sleep(0.01)
        running.cancel()
        await asyncio.sleep(0.3)
        made = len(calls)
        await asyncio.sleep(0.3)
        return made

    assert asyncio.run(main()) == len(calls) < 20


def test_evaluate_resumes_reports_and_sees_an_edit_around_the_model(rows, hosted, server, tmp_path):
    def run(chain):
        return evaluate(chain.with_config(run_name="app"), rows[:9], out=tmp_path).score

    assert run(ASK | hosted | StrOutputParser()) == 1
    assert run(ASK | hosted | (lambda message: "red")) == 1 / 3
    assert len(server.requests) == 9
    assert [load_findings(tmp_path, run=run).results[0].score for run in (1, 2)] == [1, 1 / 3]
    assert "chain scores 33.3" in (tmp_path / "report.html").read_text()
    run(PromptTemplate.from_template("And {text}?") | hosted)
    assert len(server.requests) == 18


def test_a_resumed_evaluation_gives_a_function_the_same_objects(rows, hosted, server, tmp_path):
    chain = ASK | hosted.with_structured_output(Colour)
    for _ in range(2):
        result = evaluate(chain, rows[:9], out=tmp_path, metric=lambda out, t: out.colour == t)
        assert (result.score, type(result.answers[0])) == (1, Colour)
    assert len(server.requests) == 9


def test_a_function_gets_the_tool_calls(rows, hosted):
    def is_right(calls, target):
        return calls[0]["args"]["colour"] == target

    assert (
        compare(rows, hosted.bind_tools([Colour]), metric=is_right, **SMALL).results[0].score == 1
    )


@pytest.mark.parametrize("metric", [None, lambda answer, target: answer == target])
def test_compare_and_evaluate_give_one_score(rows, metric):
    task, model = load_task(rows), ScriptedLLM(respond=lambda prompt: "The colour is Red.")
    compared = compare(task, model, selectors="bm25", metric=metric).results[0]
    evaluated = evaluate(few_shot_chain(task.prompt("vanilla", "bm25"), model), task, metric=metric)

    assert compared.score == evaluated.score == sum(one.target == "red" for one in task.items) / 120


def test_python_and_the_command_line_leave_the_same_folder(
    sheet, hosted, server, ensprompt, tmp_path
):
    def files(name):
        paths = (path for path in (tmp_path / name).rglob("*") if path.is_file())
        timed = (".sqlite", ".html")
        return {p.relative_to(tmp_path / name): p.suffix in timed or p.read_bytes() for p in paths}

    address, out = ["--base-url", server.url], ["--out", tmp_path / "command"]
    ensprompt("compare", sheet, "--model", "openai:m", "--limit", 4, *address, *out)
    calls = len(server.requests)
    compare(sheet, hosted, limit=4, out=tmp_path / "command", model_options={"name": "openai:m"})
    assert len(server.requests) == calls
    compare(
        sheet, "openai:m", limit=4, model_options={"base_url": server.url}, out=tmp_path / "python"
    )
    assert files("python") == files("command")
    assert Path("report.html") in files("python")


def test_a_model_is_not_taken_for_local_by_its_methods(rows):
    class Counting(ScriptedLLM):
        def count_prompt_tokens(self, prompt):
            return 1

    model = Counting(respond=lambda prompt: "red")
    assert few_shot_chain(load_task(rows).prompt(), model).invoke("item0") == "red"
    assert compare(rows, model, **SMALL).results[0].n == 6


class TestLoadChain:
    def test_it_needs_nothing_but_the_model(self, rows, hosted, tmp_path):
        findings = compare(rows, hosted, out=tmp_path, **SMALL)

        assert load_chain(tmp_path / findings.results[1].recipe, hosted).invoke("item2") == "blue"

    def test_a_chat_prompt_with_history_is_data(self, rows, tmp_path):
        turns = ChatPromptTemplate([("human", "{text}"), ("ai", "{colour}")])
        few_shot = FewShotChatMessagePromptTemplate(examples=rows[:4], example_prompt=turns)
        history = MessagesPlaceholder("history", optional=True)
        parts = [("system", "Be {tone} {{always}}."), few_shot, history, ("human", "{text}")]
        prompt = ChatPromptTemplate(parts).partial(tone="brief")
        findings = compare(rows[4:8], ScriptedChat(), prompt=prompt, out=tmp_path)
        inputs = {"text": "item9", "history": [("human", "Hi"), ("ai", "red")]}

        assert load_recipe(tmp_path / findings.results[0].recipe).invoke(inputs) == prompt.invoke(
            inputs
        )

    @pytest.mark.parametrize(
        "value",
        [("a", "b"), [("a", 1)], date(2024, 3, 1), [date(2024, 3, 1)], {1: "a"}, {"a"}, 1.0],
    )
    def test_an_examples_value_is_shipped_as_it_was_evaluated(self, rows, value, tmp_path):
        model, rich = ScriptedLLM(respond=lambda prompt: "red"), [r | {"more": value} for r in rows]
        options = {"inputs": ["text", "more"], "target": "colour", "formats": "vanilla"}
        findings = compare(
            rich[:1], model, examples=rich[1:], selectors="random", out=tmp_path, **options
        )
        load_chain(tmp_path / findings.results[0].recipe, model).invoke(
            load_task(rich[:1], examples=rich, inputs=["text", "more"], target="colour")
            .items[0]
            .inputs
        )

        assert model.seen[0] == model.seen[1]

    def test_a_model_by_name_gets_the_tasks_reply_length(self, server, tmp_path, monkeypatch):
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        pairs = [(f"Zug {n}", f"Train {n}") for n in range(6)]
        options = {"translate": "de-en", "layout": "xglm", "metric": "chrf", "selectors": "bm25"}
        findings = compare(pairs[:1], "openai:m", examples=pairs[1:], out=tmp_path, **options)
        load_chain(tmp_path / findings.results[0].recipe, "openai:m").invoke("Zug 9")

        assert {request["max_tokens"] for request in server.requests} == {128}


def test_a_connection_from_an_earlier_event_loop_is_no_wrong_answer(rows, colour_of, server):
    server.respond = lambda prompt: colour_of(prompt.removeprefix("What is ").rstrip("?"))
    chain = ASK | ChatOpenAI(model="m", base_url=server.url, api_key="none")
    for _ in range(2):
        result = asyncio.run(aevaluate(chain, rows))
        assert (result.score, result.rejected) == (1, 0)
