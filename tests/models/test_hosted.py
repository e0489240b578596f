"""The pitfalls of OpenAI's API and of its stock client, against a scripted server."""

import asyncio
import json
import logging
import threading
import time
from base64 import b64encode

import pytest
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate
from scripted_server import Raw, ScriptedServer, completion, error

from ensprompt_chains import (
    InputError,
    ModelError,
    ModelUnavailableError,
    few_shot_chain,
    load_model,
)

SOON = {"retry_after_ms": 1}
PROMPT = FewShotPromptTemplate(
    examples=[{"q": "1+1", "a": "2"}],
    example_prompt=PromptTemplate.from_template("Q: {q}\nA: {a}"),
    suffix="Q: {q}\nA:",
)


@pytest.fixture
def hosted(server):
    return lambda name="m", **options: load_model(
        f"openai:{name}", **{"base_url": server.url} | options
    )


@pytest.fixture(params=["invoke", "ainvoke"])
def ask(request):
    if request.param == "invoke":
        return lambda runnable, given="Hi": runnable.invoke(given)
    return lambda runnable, given="Hi": asyncio.run(runnable.ainvoke(given))


def in_turn(*responses):
    remaining = iter(responses)
    return lambda prompt: next(remaining)


@pytest.mark.parametrize("spec", ["openai", "openai:", ""])
def test_there_is_no_default_model(spec):
    with pytest.raises(InputError, match="needs a provider and a name"):
        load_model(spec)


def test_a_missing_key_is_explained(server):
    with pytest.raises(ModelUnavailableError, match="Set OPENAI_API_KEY"):
        load_model("openai:gpt-3.5-turbo-0125")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": "localhost:8000"}, "must look like"),
        ({"base_url": "http://localhost:port/v1"}, "must look like"),
        ({"base_url": "http://localhost/v1?key=abc"}, "default_query"),
        ({"temprature": 0}, "Unknown option 'temprature'"),
        ({"max_concurrency": 0}, "max_concurrency"),
    ],
)
def test_bad_options(hosted, options, message):
    with pytest.raises(InputError, match=message):
        hosted(**options)


def test_calls_are_greedy_and_limited_under_the_name_that_servers_know(hosted, server, ask):
    assert ask(hosted(max_tokens=7)).text == "ok"
    assert (server.requests[0]["temperature"], server.requests[0]["max_tokens"]) == (0, 7)


@pytest.mark.parametrize("name", ["o3", "gpt-5"])
def test_a_reasoning_model_gets_no_temperature(hosted, server, name):
    hosted(name).invoke("Hi")
    assert "temperature" not in server.requests[0]


def test_a_refused_temperature_is_explained(hosted, server):
    server.respond = lambda prompt: Raw(400, {"error": {"message": "No.", "param": "temperature"}})
    with pytest.raises(ModelUnavailableError, match="temperature=1"):
        hosted().invoke("Hi")


@pytest.mark.parametrize("stop", [None, ["v", "w", "x", "y", "\nQ:"]])
def test_a_chain_sends_no_stops_and_trims_the_reply_itself(hosted, server, stop):
    server.respond = lambda prompt: "4\nQ: 3+3\nA: 6"
    assert few_shot_chain(PROMPT, hosted(), stop=stop).invoke({"q": "2+2"}) == "4"
    assert "stop" not in server.requests[0]


def test_the_responses_apis_list_content_becomes_text(hosted, server, ask):
    part = {"type": "output_text", "text": "4\nQ: 3+3", "annotations": []}
    message = {"type": "message", "id": "1", "role": "assistant", "content": [part]}
    body = {"id": "1", "object": "response", "model": "m", "status": "completed"}
    server.respond = lambda prompt: Raw(200, body | {"output": [message]})
    model = hosted(use_responses_api=True)
    assert isinstance(model.invoke("Hi").content, list)
    assert ask(few_shot_chain(PROMPT, model), {"q": "2+2"}) == "4"


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (completion(None, refusal="I cannot."), "refused: I cannot"),
        (completion("", "length"), "Raise max_tokens"),
        (completion("", "content_filter"), "content filter"),
    ],
)
def test_an_empty_reply_says_why(hosted, server, ask, response, message):
    server.respond = lambda prompt: response
    with pytest.raises(ModelError, match=message):
        ask(few_shot_chain(PROMPT, hosted()), {"q": "2+2"})


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (error(401, "invalid_api_key"), "refused the API key"),
        (error(404, "model_not_found"), "'gpt-3.5-turbo'; it may be retired"),
        (error(429, "insufficient_quota", **SOON), "no quota left"),
        (error(402), "no quota left"),
        (error(403, "unsupported_country_region_territory"), "refused this key"),
    ],
)
def test_a_lasting_fault_is_tried_once(hosted, server, ask, response, message):
    server.respond = lambda prompt: response
    with pytest.raises(ModelUnavailableError, match=message):
        ask(hosted("gpt-3.5-turbo"))
    assert len(server.requests) == 1


def test_passing_faults_are_retried(hosted, server, ask):
    broken = [Raw(200, body, {"retry-after-ms": 1}) for body in (b'{"choi', b"", {"choices": []})]
    server.respond = in_turn(error(429, **SOON), error(500, **SOON), *broken, "fine")
    assert ask(hosted()).text == "fine"


def test_there_is_one_layer_of_retries(hosted, server, ask):
    server.respond = lambda prompt: error(500, **SOON)
    with pytest.raises(ModelError, match="Something went wrong"):
        ask(few_shot_chain(PROMPT, hosted(max_retries=2)), {"q": "2+2"})
    assert len(server.requests) == 3


def test_retry_after_is_honoured(hosted, server):
    arrivals, respond = [], in_turn(error(429, retry_after=1), "fine")
    server.respond = lambda prompt: arrivals.append(time.monotonic()) or respond(prompt)
    hosted().invoke("Hi")
    assert arrivals[1] - arrivals[0] >= 1  # Left alone, the client waits half that at most.


def test_a_call_times_out(hosted, server, ask):
    assert hosted().root_client.timeout.read == 120
    server.respond = lambda prompt: time.sleep(2) or "late"
    with pytest.raises(ModelError, match="timed out"):
        ask(hosted(timeout=0.05, max_retries=0))


def test_an_unreachable_server_is_named(hosted, ask):
    with ScriptedServer() as stopped:
        pass
    with pytest.raises(ModelUnavailableError, match=f"reach the server at .*{stopped.server_port}"):
        ask(hosted(base_url=stopped.url, max_retries=0))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("config", "limit"), [(None, 8), ({"max_concurrency": 12}, 12)])
def test_a_batch_is_bounded(hosted, server, is_async, config, limit):
    together, busy, seen = threading.Barrier(limit, timeout=20), set(), []

    def respond(prompt):
        busy.add(prompt)
        together.wait()
        time.sleep(0.05)
        seen.append(len(busy))
        busy.remove(prompt)
        return "ok"

    server.respond = respond
    chain, inputs = few_shot_chain(PROMPT, hosted()), [{"q": str(i)} for i in range(2 * limit)]
    assert asyncio.run(chain.abatch(inputs, config)) if is_async else chain.batch(inputs, config)
    assert max(seen) == limit


def test_a_stream_passes_through(hosted, server):
    deltas = [{"delta": {"content": "4"}}, {"delta": {"content": "2"}, "finish_reason": "stop"}]
    events = [f"data: {json.dumps({'choices': [{'index': 0, **one}]})}\n\n" for one in deltas]
    body = "".join([*events, "data: [DONE]\n\n"]).encode()
    server.respond = lambda prompt: Raw(200, body, {"content-type": "text/event-stream"})
    assert "".join(chunk.text for chunk in hosted().stream("Hi")) == "42"


def test_secrets_are_sent_and_never_shown(hosted, server, ask, caplog):
    model = hosted(
        base_url=server.url.replace("://", "://me:pa55%2Fword@"),
        api_key="my-k3y",
        default_headers={"X-Gateway": "h3ader"},
    )
    server.respond = lambda prompt: error(400, message="Got pa55/word, my-k3y and h3ader.")
    with caplog.at_level(logging.INFO), pytest.raises(ModelError) as raised:
        ask(model)
    assert server.headers[0]["authorization"] == f"Basic {b64encode(b'me:pa55/word').decode()}"
    assert "Got ***, *** and ***." in str(raised.value)
    shown = f"{model} {model!r} {caplog.text} {model.to_json()['kwargs']['openai_api_base']}"
    assert not [secret for secret in ("pa55", "k3y", "h3ader") if secret in shown]


@pytest.mark.parametrize(
    ("name", "options", "sent"),
    [
        ("llama", {}, {"max_tokens": 256, "temperature": 0}),
        ("o3", {}, {"max_completion_tokens": 8192}),
        ("o3", {"max_tokens": 50}, {"max_completion_tokens": 50}),
        ("gpt-5.5", {}, {"max_completion_tokens": 8192}),
        (
            "gpt-5.5",
            # An older langchain-openai's profile says that it takes no temperature.
            {"reasoning_effort": "none", "profile": {"temperature": True}},
            {"max_completion_tokens": 256, "temperature": 0},
        ),
        ("my-codex", {}, {"max_tokens": 256, "temperature": 0}),
    ],
)
def test_a_model_that_thinks_gets_room_for_it(hosted, server, name, options, sent):
    hosted(name, **options).invoke("Hi")
    limits = {"max_tokens", "max_completion_tokens", "temperature"}

    assert {key: value for key, value in server.requests[0].items() if key in limits} == sent


def test_a_reply_cut_off_in_its_thinking_is_a_failure(hosted, server):
    server.respond = lambda prompt: "<think>Two and"
    with pytest.raises(ModelError, match="Raise max_tokens"):
        few_shot_chain(PROMPT, hosted()).invoke({"q": "2+2"})


def test_a_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("OPENAI_PROXY", server.url.removesuffix("/v1"))
    with ScriptedServer() as stopped:
        pass
    assert load_model("openai:m", base_url=stopped.url, max_retries=0).invoke("Hi").text == "ok"


def test_a_model_serves_one_event_loop_after_another(hosted, server):
    server.respond = lambda prompt: "2"
    chain = few_shot_chain(PROMPT, hosted(max_retries=0))
    for _ in range(3):
        assert asyncio.run(chain.abatch([{"q": "1+1"}] * 4)) == ["2"] * 4
