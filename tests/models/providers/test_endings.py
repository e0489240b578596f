"""Replies, cut-offs and refusals, through each provider's real client."""

import asyncio
from functools import reduce
from operator import add

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_openai import OpenAI
from provider_servers import KEY, Reply
from scripted_server import Raw, completion

from ensprompt_chains import ModelError, few_shot_chain
from ensprompt_chains.answers.finish_reasons import finish_reason, is_cut_off, reply_text
from ensprompt_chains.errors import CutOffError, ServiceError
from ensprompt_chains.models.faults import fault_of

CALLS = [
    lambda chain: chain.invoke({"q": "2+2"}),
    lambda chain: asyncio.run(chain.ainvoke({"q": "2+2"})),
    lambda chain: "".join(chain.stream({"q": "2+2"})),
]
REFUSING = ["openai", "azure_openai", "anthropic", "google_genai", "bedrock_converse", "bedrock"]


def streamed(model):
    return reduce(add, model.stream("Hi"))


def test_a_reply_is_trimmed(provider, prompt):
    provider.respond = lambda prompt: "4\nQ: 3+3\nA: 6"
    assert [call(few_shot_chain(prompt, provider.load())) for call in CALLS] == ["4"] * 3


@pytest.mark.parametrize("ending", ["stop", "length"])
def test_a_reply_says_whether_it_was_cut_off(provider, ending):
    provider.respond = lambda prompt: Reply("It is", ending)
    model = provider.load()
    for reply in model.invoke("Hi"), streamed(model):
        assert (reply_text(reply), is_cut_off(reply)) == ("It is", ending == "length")


def test_no_text_within_the_limit_is_an_error(provider, prompt):
    provider.respond = lambda prompt: Reply("", "length")
    chain = few_shot_chain(prompt, provider.load())
    for call in CALLS:
        with pytest.raises(CutOffError, match="Raise max_tokens"):
            call(chain)


@pytest.mark.parametrize("provider", REFUSING, indirect=True)
@pytest.mark.parametrize("text", ["", "The way to"])
def test_a_refusal_is_an_error_that_counts_against_the_prompt(provider, prompt, text):
    provider.respond = lambda prompt: Reply(text, "refusal")
    model = provider.load()
    for call in [*CALLS, lambda _: reply_text(streamed(model))]:
        with pytest.raises(ModelError, match="content filter") as raised:
            call(few_shot_chain(prompt, model))
        assert fault_of(raised.value) == "rejected"


def test_a_prompt_that_gemini_blocks_is_a_refusal(serve, prompt):
    gemini = serve("google_genai")
    gemini.respond = lambda prompt: Raw(200, {"promptFeedback": {"blockReason": "SAFETY"}})
    chain = few_shot_chain(prompt, gemini.load())
    with pytest.raises(ModelError, match="content filter"):
        chain.invoke({"q": "2+2"})


@pytest.mark.parametrize("text", ["", "It is"])
def test_a_reply_that_ends_in_an_error_is_the_services_fault(serve, prompt, text):
    server = serve("openai")
    server.respond = lambda prompt: completion(text, "error")
    with pytest.raises(ServiceError):
        few_shot_chain(prompt, server.load()).invoke({"q": "2+2"})
    server.respond = lambda prompt: server.stream(text, "error")
    with pytest.raises(ServiceError):
        reply_text(streamed(server.load()))


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({}, "stop"),
        ({"finish_reason": None, "stop_reason": "tool_use"}, "stop"),
        ({"stop_reason": "stop_sequence"}, "stop"),
        ({"stop_reason": "model_context_window_exceeded"}, "length"),
        ({"finish_reason": "model_length"}, "length"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"status": "completed", "incomplete_details": None}, "stop"),
        ({"status": "failed"}, "error"),
        ({"stopReason": "content_filtered"}, "refusal"),
        ({"finish_reason": "RECITATION"}, "refusal"),
        ({"finish_reason": "ERROR_TOXIC"}, "refusal"),
        ({"finish_reason": "STOP", "prompt_feedback": {"block_reason": None}}, "stop"),
    ],
)
def test_other_words_for_an_ending(metadata, reason):
    assert finish_reason(metadata) == reason


def test_a_stream_may_give_its_reason_twice():
    chunk = AIMessageChunk("a", response_metadata={"done_reason": "length"})
    assert is_cut_off(chunk + chunk)


@pytest.mark.parametrize("reason", ["tool_calls", "length"])
def test_tool_calls_alone_are_no_error(reason):
    calls = [{"name": "f", "args": {}, "id": "1"}]
    message = AIMessage("", tool_calls=calls, response_metadata={"finish_reason": reason})
    assert reply_text(message) == ""


def test_a_completion_model_is_not_stopped_in_its_thinking(serve, prompt):
    server = serve("openai")

    def respond(prompt):
        text = "<think>Like\nQ: 1+1\n\nSo four.</think>4\nQ: 3+3"
        for stop in server.requests[-1].get("stop") or ():
            text = text.partition(stop)[0]
        return Raw(200, {"choices": [{"text": text, "finish_reason": "stop"}], "usage": {}})

    server.respond = respond
    model = OpenAI(model="m", base_url=server.url, api_key=KEY)
    assert few_shot_chain(prompt, model).invoke({"q": "2+2"}) == "4"
